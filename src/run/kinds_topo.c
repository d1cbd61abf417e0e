/* PLACEHOLDER */
#include "run/kinds.h"

const struct vd_kind vd_topo_kinds[] = {
	{ 0 },
};
