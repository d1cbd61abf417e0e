/* On a real GPU: allocates memory as `vmdiag rdma --cuda` does, and exports it as a dma-buf. */
#include "base/file.h"
#include "base/units.h"
#include "gpu/memory.h"

#include <stdio.h>
#include <unistd.h>

static int try_size(const struct vd_cuda *cuda, size_t size_bytes, struct vd_error *err)
{
	vd_auto(vd_gpu_memory) struct vd_gpu_memory *memory =
		vd_gpu_memory_new(cuda, 0, size_bytes, err);
	unsigned char last = 0;

	if (!memory || vd_cuda_memset(cuda, memory->address, 0xa5, memory->size_bytes, err) ||
	    vd_cuda_copy(cuda, &last, (char *)memory->address + memory->size_bytes - 1, 1, err) ||
	    vd_gpu_memory_prepare_peermem(memory, err))
		return -1;

	vd_autoclose int fd = vd_gpu_memory_export(memory, err);

	if (fd < 0)
		return -1;

	vd_autofree char *kind = vd_link_name("/proc/self/fd/%d", fd);
	off_t exported_bytes = lseek(fd, 0, SEEK_END);

	printf("%zu bytes: %s of %lld bytes\n", size_bytes, vd_or(kind, "a file"),
	       (long long)exported_bytes);
	if (last != 0xa5 || exported_bytes != (off_t)memory->size_bytes)
		return vd_fail(err, VD_ERR_SYSTEM, "the content or the size is wrong");
	return 0;
}

int main(void)
{
	static const size_t sizes[] = { 1, 64 * VD_KIB + 1, 4 * VD_MIB, 4 * VD_GIB };
	struct vd_error err = { 0 };
	vd_auto(vd_cuda) struct vd_cuda *cuda = vd_cuda_new(NULL, &err);

	if (cuda)
		printf("%s, GPU %s\n", cuda->path, cuda->devices[0].busid);
	for (size_t i = 0; cuda && i < VD_COUNT(sizes); i++) {
		if (try_size(cuda, sizes[i], &err))
			break;
	}
	if (err.kind)
		fprintf(stderr, "gpu_export: %s\n", err.message);
	return err.kind != VD_ERR_NONE;
}
