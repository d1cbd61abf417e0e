/* PLACEHOLDER */
#include "run/kinds.h"

const struct vd_kind vd_nccl_kinds[] = {
	{ 0 },
};
