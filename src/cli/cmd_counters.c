/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_counters_command = { .name = "counters", .hidden = true };
