/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_nccl_rules[] = {
	{ 0 },
};
