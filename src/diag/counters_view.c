/* PLACEHOLDER */
#include "diag/counters_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_counters_view, counters_source),
	{ 0 },
};
const struct vd_type vd_counters_view_type = VD_TYPE(struct vd_counters_view, fields);

struct vd_counters_view *vd_counters_view_new(const struct vd_evidence *evidence,
					      const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_counters_view);
}
