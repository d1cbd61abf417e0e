/* PLACEHOLDER */
#include "diag/fleet_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_fleet_view, fleet_source),
	{ 0 },
};
const struct vd_type vd_fleet_view_type = VD_TYPE(struct vd_fleet_view, fields);

struct vd_fleet_view *vd_fleet_view_new(const struct vd_evidence *evidence,
					const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_fleet_view);
}
