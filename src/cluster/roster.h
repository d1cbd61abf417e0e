/* PLACEHOLDER */
#ifndef VD_CLUSTER_ROSTER_H
#define VD_CLUSTER_ROSTER_H

#include "base/schema.h"

struct vd_roster {
	char *source;
};
VD_DECLARE(vd_roster)

#endif
