/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_fleet_rules[] = {
	{ 0 },
};
