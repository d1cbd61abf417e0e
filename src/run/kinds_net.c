/* PLACEHOLDER */
#include "run/kinds.h"

const struct vd_kind vd_net_kinds[] = {
	{ 0 },
};
