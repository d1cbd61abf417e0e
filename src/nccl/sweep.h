/* PLACEHOLDER */
#ifndef VD_NCCL_SWEEP_H
#define VD_NCCL_SWEEP_H

#include "base/schema.h"

struct vd_sweep {
	char *source;
};
VD_DECLARE(vd_sweep)

#endif
