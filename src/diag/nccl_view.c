/* PLACEHOLDER */
#include "diag/nccl_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_nccl_view, nccl_source),
	{ 0 },
};
const struct vd_type vd_nccl_view_type = VD_TYPE(struct vd_nccl_view, fields);

struct vd_nccl_view *vd_nccl_view_new(const struct vd_evidence *evidence,
				      const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_nccl_view);
}
