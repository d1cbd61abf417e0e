/* The NCCL jobs that were read: what ran, how fast, and what that says of the network. */
#ifndef VD_REPORTS_NCCL_H
#define VD_REPORTS_NCCL_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_nccl(struct vd_term *term, const struct vd_result *result);

#endif
