#include "topo/facts.h"

static const struct vd_field pair_fields[] = {
	VD_FIELD(struct vd_topo_pair, host),
	VD_FIELD(struct vd_topo_pair, guest),
	VD_FIELD(struct vd_topo_pair, mac),
	{ 0 },
};
const struct vd_type vd_topo_pair_type = VD_TYPE(struct vd_topo_pair, pair_fields);

static const struct vd_field facts_fields[] = {
	VD_LIST(struct vd_topo_facts, trees, vd_topo_tree_type),
	VD_LIST(struct vd_topo_facts, domains, vd_topo_domain_type),
	VD_LIST(struct vd_topo_facts, map, vd_topo_pair_type),
	VD_FIELD(struct vd_topo_facts, file_path),
	VD_FIELD(struct vd_topo_facts, file_error),
	{ 0 },
};
const struct vd_type vd_topo_facts_type = VD_TYPE(struct vd_topo_facts, facts_fields);
