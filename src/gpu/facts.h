/* PLACEHOLDER */
#ifndef VD_GPU_FACTS_H
#define VD_GPU_FACTS_H

#include "base/schema.h"

struct vd_gpu_facts {
	char *source;
};
VD_DECLARE(vd_gpu_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_gpu_facts *vd_gpu_collect(const char *root, struct vd_error *err);

#endif
