/* Growing arrays. A zeroed one is empty; adding an element moves the others. */
#ifndef VD_BASE_ARRAY_H
#define VD_BASE_ARRAY_H

#include "base/memory.h"

/* As a member, `VD_ARRAY(int) ranks;`. To name the type, `struct vd_ranks VD_ARRAY_OF(int);`. */
#define VD_ARRAY_OF(type)        \
	{                        \
		type *at;        \
		size_t count;    \
		size_t capacity; \
	}
#define VD_ARRAY(type) struct VD_ARRAY_OF(type)

/* What every array looks like to code that does not know its element. */
struct __attribute__((may_alias)) vd_array VD_ARRAY_OF(void);

void *vd_array_push(struct vd_array *array, size_t element_bytes) VD_NONNULL_RESULT;
void vd_array_remove(struct vd_array *array, size_t index, size_t element_bytes);

/* Adds a zeroed element and returns its address. */
#define vd_push(array) \
	((__typeof__((array)->at))vd_array_push((struct vd_array *)(array), sizeof(*(array)->at)))

/* Closes the gap, keeping the order. Free what the element owns first. */
#define vd_remove(array, index) \
	vd_array_remove((struct vd_array *)(array), index, sizeof(*(array)->at))

#define vd_for_each(element, array)                           \
	for (__typeof__(*(array)->at) *element = (array)->at; \
	     element && element < (array)->at + (array)->count; element++)

#define vd_sort(array, compare)                                                            \
	do {                                                                               \
		if ((array)->count > 1)                                                    \
			qsort((array)->at, (array)->count, sizeof(*(array)->at), compare); \
	} while (0)

/* For a local array whose elements own nothing. */
#define vd_autoarray vd_autofree

#endif
