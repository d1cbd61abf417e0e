/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_agent_command = { .name = "agent", .hidden = true };

const struct vd_command vd_worker_command = { .name = "worker", .hidden = true };
