/* What changed since the baseline. */
#ifndef VD_REPORTS_COMPARE_H
#define VD_REPORTS_COMPARE_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing without a baseline. */
void vd_report_comparison(struct vd_term *term, const struct vd_result *result);

#endif
