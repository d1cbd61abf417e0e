#include "gpu/memory.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

struct vd_gpu_memory *vd_gpu_memory_new(const struct vd_cuda *cuda, int device, size_t size_bytes,
					struct vd_error *err)
{
	/* A dma-buf starts and ends on a host page, which has 64 KiB on Grace. */
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	struct vd_gpu_memory *memory;
	void *allocation = NULL;
	char what[96];

	if (!size_bytes || size_bytes > SIZE_MAX / 2) {
		vd_error_set(err, VD_ERR_SYSTEM, "cannot allocate %zu bytes on a GPU", size_bytes);
		return NULL;
	}
	if (vd_cuda_use(cuda, device, err))
		return NULL;
	size_bytes = (size_bytes + page - 1) / page * page;
	snprintf(what, sizeof(what), "allocate %zu bytes on GPU %s", size_bytes,
		 cuda->devices[device].busid);
	if (vd_cuda_check(cuda, cuda->runtime.cudaMalloc(&allocation, size_bytes + page), what,
			  err))
		return NULL;

	memory = vd_alloc(1, sizeof(*memory));
	memory->cuda = cuda;
	memory->device = device;
	memory->allocation = allocation;
	memory->address = (char *)allocation + (page - (uintptr_t)allocation % page) % page;
	memory->size_bytes = size_bytes;
	return memory;
}

void vd_gpu_memory_free(struct vd_gpu_memory *memory)
{
	if (!memory)
		return;
	memory->cuda->runtime.cudaFree(memory->allocation);
	free(memory);
}

static const char *busid_of(const struct vd_gpu_memory *memory)
{
	return memory->cuda->devices[memory->device].busid;
}

static int fail_in_driver(const struct vd_gpu_memory *memory, int code, const char *what,
			  struct vd_error *err)
{
	const char *text = NULL;

	memory->cuda->driver.cuGetErrorString(code, &text);
	return vd_fail(err, VD_ERR_SYSTEM, "cannot %s on GPU %s: %s (CUDA error %d)", what,
		       busid_of(memory), text ? text : "unknown error", code);
}

/* Makes the memory's device current, as the driver's calls need, and asks what it supports. */
static int require(const struct vd_gpu_memory *memory, int attribute, const char *lack,
		   struct vd_error *err)
{
	const struct vd_cuda_driver_abi *driver = &memory->cuda->driver;
	int device = 0, supported = 0;

	if (!driver->cuDeviceGet)
		return vd_fail(err, VD_ERR_SYSTEM,
			       "cannot load libcuda.so.1; add its folder to LD_LIBRARY_PATH");
	if (vd_cuda_use(memory->cuda, memory->device, err))
		return -1;
	if (driver->cuDeviceGet(&device, memory->device) ||
	    driver->cuDeviceGetAttribute(&supported, attribute, device) || !supported)
		return vd_fail(err, VD_ERR_SYSTEM, "GPU %s %s", busid_of(memory), lack);
	return 0;
}

int vd_gpu_memory_export(const struct vd_gpu_memory *memory, struct vd_error *err)
{
	const struct vd_cuda_driver_abi *driver = &memory->cuda->driver;
	int fd = -1, code;

	if (require(memory, VD_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
		    "cannot export a dma-buf: that takes the open kernel driver, 515 or later",
		    err))
		return -1;
	if (!driver->cuMemGetHandleForAddressRange)
		return vd_fail(err, VD_ERR_SYSTEM, "dma-buf takes a driver for CUDA 11.7 or later");
	code = driver->cuMemGetHandleForAddressRange(&fd, (uintptr_t)memory->address,
						     memory->size_bytes,
						     VD_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	return code ? fail_in_driver(memory, code, "export a dma-buf", err) : fd;
}

int vd_gpu_memory_prepare_peermem(const struct vd_gpu_memory *memory, struct vd_error *err)
{
	const unsigned int on = 1;
	int code;

	if (require(memory, VD_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
		    "does not support GPUDirect RDMA", err))
		return -1;
	/* Otherwise CUDA may report a copy as done before a NIC can see its data. */
	code = memory->cuda->driver.cuPointerSetAttribute(&on, VD_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
							  (uintptr_t)memory->address);
	return code ? fail_in_driver(memory, code, "prepare memory for RDMA", err) : 0;
}

void *vd_pinned_new(const struct vd_cuda *cuda, size_t size_bytes, struct vd_error *err)
{
	void *memory = NULL;
	int code = cuda->runtime.cudaHostAlloc(&memory, size_bytes, VD_CUDA_HOST_ALLOC_PORTABLE);

	if (code == VD_CUDA_ERROR_MEMORY_ALLOCATION) {
		cuda->runtime.cudaGetLastError();
		vd_error_set(err, VD_ERR_SYSTEM,
			     "cannot pin %zu bytes of host memory: too little is free", size_bytes);
		return NULL;
	}
	return vd_cuda_check(cuda, code, "pin host memory", err) ? NULL : memory;
}

void vd_pinned_free(const struct vd_cuda *cuda, void *memory)
{
	if (memory)
		cuda->runtime.cudaFreeHost(memory);
}
