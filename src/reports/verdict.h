/* The part that every report has: the ranked findings, and what was not checked. */
#ifndef VD_REPORTS_VERDICT_H
#define VD_REPORTS_VERDICT_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_verdict(struct vd_term *term, const struct vd_result *result);

#endif
