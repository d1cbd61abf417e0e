/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_counters_rules[] = {
	{ 0 },
};
