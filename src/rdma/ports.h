/* PLACEHOLDER */
#ifndef VD_RDMA_PORTS_H
#define VD_RDMA_PORTS_H

#include "base/schema.h"

struct vd_port_facts {
	char *source;
};
VD_DECLARE(vd_port_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_port_facts *vd_ports_collect(const char *root, struct vd_error *err);

#endif
