/* PLACEHOLDER */
#include "topo/facts.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_topo_facts, source),
	{ 0 },
};
const struct vd_type vd_topo_facts_type = VD_TYPE(struct vd_topo_facts, fields);

struct vd_topo_facts *vd_topo_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_topo_facts);
}
