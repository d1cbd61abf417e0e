/* PLACEHOLDER */
#ifndef VD_TOPO_FACTS_H
#define VD_TOPO_FACTS_H

#include "base/schema.h"

struct vd_topo_facts {
	char *source;
};
VD_DECLARE(vd_topo_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_topo_facts *vd_topo_collect(const char *root, struct vd_error *err);

#endif
