/* PLACEHOLDER */
#include "run/kinds.h"

const struct vd_kind vd_gpu_kinds[] = {
	{ 0 },
};
