/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_topo_rules[] = {
	{ 0 },
};
