/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_rdma_command = { .name = "rdma", .hidden = true };
