/* A sweep on the terminal: its plan, its table, and the settings worth keeping. */
#ifndef VD_REPORTS_SWEEP_H
#define VD_REPORTS_SWEEP_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing if the evidence has no sweep. */
void vd_report_sweep(struct vd_term *term, const struct vd_result *result);

/* What --dry-run says of a sweep's length. */
struct vd_sweep_estimate {
	size_t likely_launches, most_launches;
	double likely_s, most_s;
	double budget_s;
};
VD_DECLARE(vd_sweep_estimate)

void vd_report_sweep_plan(struct vd_term *term, const struct vd_sweep *sweep,
			  const struct vd_sweep_estimate *estimate);

#endif
