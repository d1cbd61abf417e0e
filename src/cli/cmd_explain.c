/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_explain_command = { .name = "explain", .hidden = true };
