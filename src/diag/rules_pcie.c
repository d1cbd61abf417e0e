/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_pcie_rules[] = {
	{ 0 },
};
