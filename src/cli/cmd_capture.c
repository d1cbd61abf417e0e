/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_capture_command = { .name = "capture", .hidden = true };
