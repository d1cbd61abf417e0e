/* From NCCL's log to the few facts that tell whether a setting took effect. */
#ifndef VD_NCCL_USED_H
#define VD_NCCL_USED_H

#include "nccl/job.h"
#include "nccl/sweep.h"

struct vd_sweep_used *vd_sweep_used_of(const struct vd_nccl_job *job) VD_NONNULL_RESULT;

#endif
