/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_health_command = { .name = "health", .hidden = true };
