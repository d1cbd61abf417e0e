/* PLACEHOLDER */
#include "rdma/counters.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_counter_facts, source),
	{ 0 },
};
const struct vd_type vd_counter_facts_type = VD_TYPE(struct vd_counter_facts, fields);

struct vd_counter_facts *vd_counters_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_counter_facts);
}
