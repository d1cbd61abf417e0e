/* Progress on standard error. */
#ifndef VD_CLI_STATUS_H
#define VD_CLI_STATUS_H

#include "base/progress.h"

/* On a terminal each passing line replaces the last. In a log, one is kept every few seconds. */
struct vd_status {
	double shown_at_s;
};

struct vd_progress vd_status_progress(struct vd_status *status);
/* Call before printing anything else. */
void vd_status_erase(void);

#endif
