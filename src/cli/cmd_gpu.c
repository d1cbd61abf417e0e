/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_gpu_command = { .name = "gpu", .hidden = true };
