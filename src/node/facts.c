/* PLACEHOLDER */
#include "node/facts.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_node_facts, source),
	{ 0 },
};
const struct vd_type vd_node_facts_type = VD_TYPE(struct vd_node_facts, fields);

struct vd_node_facts *vd_node_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_node_facts);
}
