/* The tables of `transports`, `storage` and `binding`. Each prints nothing without its evidence. */
#ifndef VD_REPORTS_PATHS_H
#define VD_REPORTS_PATHS_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_transports(struct vd_term *term, const struct vd_result *result);
void vd_report_storage(struct vd_term *term, const struct vd_result *result);
void vd_report_binding(struct vd_term *term, const struct vd_result *result);

#endif
