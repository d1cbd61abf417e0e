/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_topo_command = { .name = "topo", .hidden = true };
