/* PLACEHOLDER */
#include "gpu/copies.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_gpu_copies, source),
	{ 0 },
};
const struct vd_type vd_gpu_copies_type = VD_TYPE(struct vd_gpu_copies, fields);
