#include "base/progress.h"

#include "base/strings.h"

static VD_PRINTF(3, 0) void show(const struct vd_progress *progress, bool lasting,
				 const char *format, va_list arguments)
{
	if (!progress || !progress->show)
		return;

	vd_autofree char *line = vd_format_list(format, arguments);

	progress->show(line, lasting, progress->data);
}

void vd_progress(const struct vd_progress *progress, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	show(progress, false, format, arguments);
	va_end(arguments);
}

void vd_notice(const struct vd_progress *progress, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	show(progress, true, format, arguments);
	va_end(arguments);
}
