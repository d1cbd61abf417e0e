/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_check_command = { .name = "check", .hidden = true };
