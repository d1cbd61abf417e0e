/* PLACEHOLDER */
#include "cluster/roster.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_roster, source),
	{ 0 },
};
const struct vd_type vd_roster_type = VD_TYPE(struct vd_roster, fields);
