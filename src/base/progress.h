/* How code that may not print tells the user what it is doing. */
#ifndef VD_BASE_PROGRESS_H
#define VD_BASE_PROGRESS_H

#include "base/memory.h"

struct vd_progress {
	/* A passing line is replaced by the next; a lasting one stays. */
	void (*show)(const char *line, bool lasting, void *data);
	void *data;
};

/* Both take a NULL progress. */
void vd_progress(const struct vd_progress *progress, const char *format, ...) VD_PRINTF(2, 3);
void vd_notice(const struct vd_progress *progress, const char *format, ...) VD_PRINTF(2, 3);

#endif
