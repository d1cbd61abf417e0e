/* PLACEHOLDER */
#include "diag/sweep_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_sweep_view, sweep_source),
	{ 0 },
};
const struct vd_type vd_sweep_view_type = VD_TYPE(struct vd_sweep_view, fields);

struct vd_sweep_view *vd_sweep_view_new(const struct vd_evidence *evidence,
					const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_sweep_view);
}
