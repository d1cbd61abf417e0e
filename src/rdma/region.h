/* A registered buffer, in host or GPU memory, behind one small interface. */
#ifndef VD_RDMA_REGION_H
#define VD_RDMA_REGION_H

#include "gpu/memory.h"
#include "rdma/device.h"

struct vd_region {
	const struct vd_device *device;
	struct vd_gpu_memory *gpu; /* NULL for host memory */
	char *address;
	size_t size_bytes;
	struct ibv_mr *mr;
	enum vd_registration registration;
};

/* Host memory, unless `gpu` is one of cuda's bus ids. It never falls back from GPU to host. */
struct vd_region *vd_region_new(const struct vd_device *device, const struct vd_rdma_load *load,
				size_t size_bytes, const struct vd_cuda *cuda, const char *gpu,
				struct vd_fault *fault);
void vd_region_free(struct vd_region *region);
VD_AUTO(vd_region)

/* Calls `visit` on each piece in turn, in host memory. Offsets are multiples of 8. */
typedef void vd_piece_fn(void *bytes, size_t size_bytes, uint64_t offset, void *data);
int vd_region_write(struct vd_region *region, vd_piece_fn *visit, void *data,
		    struct vd_fault *fault);
int vd_region_read(struct vd_region *region, vd_piece_fn *visit, void *data,
		   struct vd_fault *fault);

#endif
