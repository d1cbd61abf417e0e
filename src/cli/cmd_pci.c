/* PLACEHOLDER */
#include "cli/command.h"

const struct vd_command vd_pci_command = { .name = "pci", .hidden = true };
