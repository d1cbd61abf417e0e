/* PLACEHOLDER */
#include "nccl/job.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_nccl_job, source),
	{ 0 },
};
const struct vd_type vd_nccl_job_type = VD_TYPE(struct vd_nccl_job, fields);
