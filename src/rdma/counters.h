/* PLACEHOLDER */
#ifndef VD_RDMA_COUNTERS_H
#define VD_RDMA_COUNTERS_H

#include "base/schema.h"

struct vd_counter_facts {
	char *source;
};
VD_DECLARE(vd_counter_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_counter_facts *vd_counters_collect(const char *root, struct vd_error *err);

#endif
