/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_ports_rules[] = {
	{ 0 },
};
