/* PLACEHOLDER */
#include "rdma/run.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_rdma_run, source),
	{ 0 },
};
const struct vd_type vd_rdma_run_type = VD_TYPE(struct vd_rdma_run, fields);
