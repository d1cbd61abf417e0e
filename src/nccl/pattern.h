/*
 * The values that ranks send, and the check of what they received. It needs no CUDA kernel: every
 * value is a small whole number, so a sum of floats is exact in any order.
 */
#ifndef VD_NCCL_PATTERN_H
#define VD_NCCL_PATTERN_H

#include "gpu/cuda.h"
#include "nccl/collective.h"

struct vd_rank {
	unsigned index;
	unsigned count;
};

/* Fills GPU memory with what the rank sends. A shorter buffer's values are a longer one's first. */
int vd_pattern_fill(const struct vd_cuda *cuda, float *memory, size_t count, struct vd_rank rank,
		    struct vd_error *err);
/* Counts the values in GPU memory that the collective should not have left there. */
int vd_pattern_check(const struct vd_cuda *cuda, const float *memory, enum vd_collective collective,
		     uint64_t size_bytes, struct vd_rank rank, uint64_t *wrong_count,
		     struct vd_error *err);

#endif
