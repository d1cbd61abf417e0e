/* One error, filled where its cause is known. cli/ prints it and maps its kind to the status. */
#ifndef VD_BASE_ERROR_H
#define VD_BASE_ERROR_H

#include "base/memory.h"

enum vd_error_kind {
	VD_ERR_NONE,
	VD_ERR_USAGE, /* the command line is wrong */
	VD_ERR_INPUT, /* a file cannot be read or understood */
	VD_ERR_MISSING, /* a device or library that a measurement needs is absent */
	VD_ERR_SYSTEM, /* a call to the system, a driver or a library failed */
	VD_ERR_TIMEOUT,
	VD_ERR_CRASH, /* a worker died */
	VD_ERR_NODE, /* a node never answered, or stopped answering */
	VD_ERR_INTERRUPTED,
	VD_ERR_NOT_TEXT, /* a file is whole, but is a picture or other binary data */
};

struct vd_error {
	enum vd_error_kind kind;
	char message[768];
};

/* err may be NULL where the caller has no use for the reason. */
void vd_error_set(struct vd_error *err, enum vd_error_kind kind, const char *format, ...)
	VD_PRINTF(3, 4);
void vd_error_prefix(struct vd_error *err, const char *format, ...) VD_PRINTF(2, 3);

static inline int vd_failed(void)
{
	return -1;
}

/* Both give -1. "%m" stands for errno's text. vd_context() puts "CONTEXT: " in front. */
#define vd_fail(err, kind, ...) (vd_error_set(err, kind, __VA_ARGS__), vd_failed())
#define vd_context(err, ...) (vd_error_prefix(err, __VA_ARGS__), vd_failed())

#endif
