/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_sweep_rules[] = {
	{ 0 },
};
