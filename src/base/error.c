#include "base/error.h"

#include "base/strings.h"

#include <errno.h>
#include <stdio.h>

void vd_error_set(struct vd_error *err, enum vd_error_kind kind, const char *format, ...)
{
	int saved_errno = errno;
	va_list arguments;

	if (!err)
		return;
	va_start(arguments, format);
	/* Formatted apart, because an argument may be the old message. */
	vd_autofree char *message = vd_format_list(format, arguments);
	va_end(arguments);
	err->kind = kind;
	snprintf(err->message, sizeof(err->message), "%s", message);
	errno = saved_errno;
}

void vd_error_prefix(struct vd_error *err, const char *format, ...)
{
	va_list arguments;

	if (!err)
		return;
	va_start(arguments, format);
	vd_autofree char *context = vd_format_list(format, arguments);
	va_end(arguments);
	vd_error_set(err, err->kind, "%s: %s", context, err->message);
}
