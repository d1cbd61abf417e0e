/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_watch_command = { .name = "watch", .hidden = true };
