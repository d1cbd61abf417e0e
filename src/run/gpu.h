/* The leader's side of what workers learn about GPUs. Both fill each live node's machine. */
#ifndef VD_RUN_GPU_H
#define VD_RUN_GPU_H

#include "cluster/cluster.h"
#include "diag/evidence.h"

/* Without persistence mode NVML takes a second or more for each GPU; a hung driver, for ever. */
#define VD_NVML_TIMEOUT_MS 30000

/*
 * Adds NVML's facts (names, UUIDs, health, processes) to machine->gpu, on all nodes at once. It
 * opens no CUDA context. A driver that is absent, fails or hangs is recorded in the facts; the
 * result is -1 only on Ctrl-C.
 */
int vd_gpu_add_nvml(struct vd_cluster *cluster, struct vd_evidence *evidence, int timeout_ms,
		    struct vd_error *err);

/*
 * Measures copies into machine->gpu_copies, and with a dcgm_level above 0 runs DCGM's diagnostic.
 * What could not be measured is among the evidence's skipped steps, marked `asked` as given.
 */
struct vd_gpu_plan {
	struct vd_gpu_copy_options copies; /* a size of 0 means the default */
	unsigned dcgm_level;
	bool asked;
};

int vd_gpu_measure(struct vd_cluster *cluster, struct vd_evidence *evidence,
		   const struct vd_gpu_plan *plan, const struct vd_progress *progress,
		   struct vd_error *err);

#endif
