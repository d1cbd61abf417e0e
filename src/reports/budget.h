/* The loss budget as a table. */
#ifndef VD_REPORTS_BUDGET_H
#define VD_REPORTS_BUDGET_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing where there is no budget. */
void vd_report_budget(struct vd_term *term, const struct vd_result *result);

#endif
