/* The flows of each RDMA run, and the NICs that took no part. */
#ifndef VD_REPORTS_RDMA_H
#define VD_REPORTS_RDMA_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing for evidence with no RDMA run. */
void vd_report_rdma(struct vd_term *term, const struct vd_result *result);

#endif
