/* PLACEHOLDER */
#include "diag/rdma_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_rdma_view, rdma_source),
	{ 0 },
};
const struct vd_type vd_rdma_view_type = VD_TYPE(struct vd_rdma_view, fields);

struct vd_rdma_view *vd_rdma_view_new(const struct vd_evidence *evidence,
				      const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_rdma_view);
}
