/* PLACEHOLDER */
#include "gpu/facts.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_gpu_facts, source),
	{ 0 },
};
const struct vd_type vd_gpu_facts_type = VD_TYPE(struct vd_gpu_facts, fields);

struct vd_gpu_facts *vd_gpu_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_gpu_facts);
}
