/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_flows_rules[] = {
	{ 0 },
};
