/* A registered buffer, in host or GPU memory, behind one small interface. */
#ifndef VD_RDMA_REGION_H
#define VD_RDMA_REGION_H

#include "rdma/device.h"

/*
 * GPU memory comes from a folder that this one may not include, so the caller lends it. Each
 * function that can fail gives NULL or -1 and fills err.
 */
struct vd_gpu_lender {
	/* `gpu` is a bus id or an index. Sets *address, aligned to a page, and *busid, a copy. */
	void *(*allocate)(void *data, const char *gpu, size_t size_bytes, void **address,
			  char **busid, struct vd_error *err);
	void (*release)(void *memory);
	int (*export_dmabuf)(void *memory, struct vd_error *err);
	int (*prepare_peermem)(void *memory, struct vd_error *err);
	/* Either way between the host and this memory; done on return. */
	int (*copy)(void *memory, void *to, const void *from, size_t size_bytes,
		    struct vd_error *err);
	void *data;
};

struct vd_region {
	const struct vd_device *device;
	const struct vd_gpu_lender *lender;
	void *gpu_memory; /* NULL for host memory */
	char *gpu; /* its bus id */
	char *address;
	size_t size_bytes;
	struct ibv_mr *mr;
	enum vd_registration registration;
};

/* Host memory, unless `gpu` names a GPU. What cannot be had on the GPU is a fault, never host. */
struct vd_region *vd_region_new(const struct vd_device *device, const struct vd_rdma_load *load,
				size_t size_bytes, const struct vd_gpu_lender *lender,
				const char *gpu, struct vd_fault *fault);
void vd_region_free(struct vd_region *region);
VD_AUTO(vd_region)

/* Calls `visit` on each piece in turn, in host memory. Offsets are multiples of 8. */
typedef void vd_piece_fn(void *bytes, size_t size_bytes, uint64_t offset, void *data);
int vd_region_write(struct vd_region *region, vd_piece_fn *visit, void *data,
		    struct vd_fault *fault);
int vd_region_read(struct vd_region *region, vd_piece_fn *visit, void *data,
		   struct vd_fault *fault);

#endif
