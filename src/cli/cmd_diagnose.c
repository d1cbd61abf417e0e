/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_diagnose_command = { .name = "diagnose", .hidden = true };
