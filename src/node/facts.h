/* PLACEHOLDER */
#ifndef VD_NODE_FACTS_H
#define VD_NODE_FACTS_H

#include "base/schema.h"

struct vd_node_facts {
	char *source;
};
VD_DECLARE(vd_node_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_node_facts *vd_node_collect(const char *root, struct vd_error *err);

#endif
