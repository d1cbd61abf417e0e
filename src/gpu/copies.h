/* PLACEHOLDER */
#ifndef VD_GPU_COPIES_H
#define VD_GPU_COPIES_H

#include "base/schema.h"

struct vd_gpu_copies {
	char *source;
};
VD_DECLARE(vd_gpu_copies)

#endif
