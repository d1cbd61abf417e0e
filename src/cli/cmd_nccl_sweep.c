/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_nccl_sweep_command = { .name = "nccl-sweep", .hidden = true };
