/* What each file was taken for, and why one was set aside. */
#ifndef VD_REPORTS_INPUTS_H
#define VD_REPORTS_INPUTS_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_inputs(struct vd_term *term, const struct vd_result *result);

#endif
