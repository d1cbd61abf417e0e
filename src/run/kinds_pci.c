/* PLACEHOLDER */
#include "run/kinds.h"

const struct vd_kind vd_pci_kinds[] = {
	{ 0 },
};
