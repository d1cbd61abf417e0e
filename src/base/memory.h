/* Small allocations, which abort on failure, and cleanup at the end of a scope. */
#ifndef VD_BASE_MEMORY_H
#define VD_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define VD_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define VD_NONNULL_RESULT __attribute__((returns_nonnull))
#define VD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VD_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Zeroed memory. Bound a size that comes from input before asking for it. */
void *vd_alloc(size_t count, size_t size_bytes) VD_NONNULL_RESULT;
void *vd_resize(void *old, size_t count, size_t size_bytes) VD_NONNULL_RESULT;
#define vd_new(type) ((type *)vd_alloc(1, sizeof(type)))

void vd_free_at(void *pointer_address);
void vd_close_at(int *fd);
#define vd_autofree __attribute__((cleanup(vd_free_at)))
#define vd_autoclose __attribute__((cleanup(vd_close_at)))

/* VD_AUTO(vd_port) lets `vd_auto(vd_port) struct vd_port *p` call vd_port_free() on leaving. */
#define VD_AUTO(name)                                                                   \
	static inline __attribute__((unused)) void name##_free_at(struct name **object) \
	{                                                                               \
		name##_free(*object);                                                   \
	}
#define vd_auto(name) __attribute__((cleanup(name##_free_at)))

/* Hands a pointer on, and leaves NULL in its place. */
#define vd_steal(address)                                    \
	({                                                   \
		__typeof__(*(address)) stolen_ = *(address); \
		*(address) = NULL;                           \
		stolen_;                                     \
	})

#endif
