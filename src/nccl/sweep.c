/* PLACEHOLDER */
#include "nccl/sweep.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_sweep, source),
	{ 0 },
};
const struct vd_type vd_sweep_type = VD_TYPE(struct vd_sweep, fields);
