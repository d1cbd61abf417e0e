/* GPU memory that a NIC can be given, and pinned host memory. For workers only, like cuda.h. */
#ifndef VD_GPU_MEMORY_H
#define VD_GPU_MEMORY_H

#include "gpu/cuda.h"

struct vd_gpu_memory {
	const struct vd_cuda *cuda; /* borrowed; must outlive this */
	int device;
	void *address; /* a GPU pointer, aligned to the host's page; the CPU cannot read it */
	size_t size_bytes; /* as asked, rounded up to the host's page */
	void *allocation;
};

/* Makes `device` current for this thread. The content is undefined. */
struct vd_gpu_memory *vd_gpu_memory_new(const struct vd_cuda *cuda, int device, size_t size_bytes,
					struct vd_error *err);
void vd_gpu_memory_free(struct vd_gpu_memory *memory);
VD_AUTO(vd_gpu_memory)

/*
 * A dma-buf of the whole of `memory`, as a file descriptor that the caller closes, or -1 with the
 * reason. Register it with offset 0 and `address` as the iova.
 */
int vd_gpu_memory_export(const struct vd_gpu_memory *memory, struct vd_error *err);

/* Before registering `address` itself, through nvidia_peermem. Fails where GPUDirect is absent. */
int vd_gpu_memory_prepare_peermem(const struct vd_gpu_memory *memory, struct vd_error *err);

/* Host memory that every GPU can reach by DMA, placed by the calling thread's NUMA policy. */
void *vd_pinned_new(const struct vd_cuda *cuda, size_t size_bytes, struct vd_error *err);
void vd_pinned_free(const struct vd_cuda *cuda, void *memory);

#endif
