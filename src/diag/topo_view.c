/* PLACEHOLDER */
#include "diag/topo_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_topo_view, topo_source),
	{ 0 },
};
const struct vd_type vd_topo_view_type = VD_TYPE(struct vd_topo_view, fields);

struct vd_topo_view *vd_topo_view_new(const struct vd_evidence *evidence,
				      const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_topo_view);
}
