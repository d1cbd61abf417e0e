/* PLACEHOLDER */
#ifndef VD_NCCL_JOB_H
#define VD_NCCL_JOB_H

#include "base/schema.h"

struct vd_nccl_job {
	char *source;
};
VD_DECLARE(vd_nccl_job)

#endif
