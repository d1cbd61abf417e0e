/* Times copies that run side by side, each on a stream of its own, by the GPUs' own clocks. */
#ifndef VD_GPU_LANES_H
#define VD_GPU_LANES_H

#include "gpu/cuda.h"

struct vd_lane {
	int device; /* whose copy engine does the work */
	void *to;
	const void *from;
	double gbytes_s; /* the result */
};

/*
 * Measures all lanes over the time in which all are running, so that a slow lane gains nothing
 * when a fast one ends. `batch` copies are timed as one, for those too short to time singly.
 */
int vd_lanes_measure(const struct vd_cuda *cuda, struct vd_lane *lanes, size_t count,
		     size_t size_bytes, int batch, struct vd_error *err);

#endif
