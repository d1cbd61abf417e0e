/* PLACEHOLDER */
#include "diag/rules.h"

const struct vd_rule vd_gpu_rules[] = {
	{ 0 },
};
