/* The tables of GPU copies. */
#ifndef VD_REPORTS_GPU_H
#define VD_REPORTS_GPU_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing where no copies were measured and DCGM did not run. */
void vd_report_gpu(struct vd_term *term, const struct vd_result *result);

#endif
