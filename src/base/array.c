#include "base/array.h"

#include <string.h>

void *vd_array_push(struct vd_array *array, size_t element_bytes)
{
	if (array->count == array->capacity) {
		array->capacity = array->capacity ? array->capacity * 2 : 2;
		array->at = vd_resize(array->at, array->capacity, element_bytes);
	}
	return memset((char *)array->at + array->count++ * element_bytes, 0, element_bytes);
}

void vd_array_remove(struct vd_array *array, size_t index, size_t element_bytes)
{
	char *gap = (char *)array->at + index * element_bytes;

	memmove(gap, gap + element_bytes, (--array->count - index) * element_bytes);
}
