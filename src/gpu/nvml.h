/* GPU health through NVML. For workers only: any call into a sick driver can hang for good. */
#ifndef VD_GPU_NVML_H
#define VD_GPU_NVML_H

#include "gpu/facts.h"

struct vd_nvml;

/* Loads NVML and attaches to the driver, which is the slow part. Opens no CUDA context. */
struct vd_nvml *vd_nvml_new(struct vd_error *err);
void vd_nvml_free(struct vd_nvml *nvml);
VD_AUTO(vd_nvml)

/*
 * Fills empty facts with each GPU that this process may see. A job's cgroup can hide some; and a
 * GPU of `expected`, the bus ids that the driver holds, that has stopped answering is marked so.
 */
void vd_nvml_query(const struct vd_nvml *nvml, const struct vd_strings *expected,
		   struct vd_gpu_facts *facts);
/* Records why vd_nvml_new() failed. */
void vd_nvml_note_failure(struct vd_gpu_facts *facts, const struct vd_error *err);

#endif
