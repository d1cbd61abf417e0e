#include "base/memory.h"

#include <unistd.h>

void *vd_alloc(size_t count, size_t size_bytes)
{
	void *memory = calloc(count ? count : 1, size_bytes ? size_bytes : 1);

	if (!memory)
		abort();
	return memory;
}

void *vd_resize(void *old, size_t count, size_t size_bytes)
{
	void *memory = reallocarray(old, count ? count : 1, size_bytes ? size_bytes : 1);

	if (!memory)
		abort();
	return memory;
}

void vd_free_at(void *pointer_address)
{
	free(*(void **)pointer_address);
}

void vd_close_at(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}
