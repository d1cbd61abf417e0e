/* PLACEHOLDER */
#include "rdma/ports.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_port_facts, source),
	{ 0 },
};
const struct vd_type vd_port_facts_type = VD_TYPE(struct vd_port_facts, fields);

struct vd_port_facts *vd_ports_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_port_facts);
}
