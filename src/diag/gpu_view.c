/* PLACEHOLDER */
#include "diag/gpu_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_gpu_view, gpu_source),
	{ 0 },
};
const struct vd_type vd_gpu_view_type = VD_TYPE(struct vd_gpu_view, fields);

struct vd_gpu_view *vd_gpu_view_new(const struct vd_evidence *evidence,
				    const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_gpu_view);
}
