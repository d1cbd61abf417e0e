/* Topologies on the terminal: the trees, who is who, and what NCCL will plan. */
#ifndef VD_REPORTS_TOPO_H
#define VD_REPORTS_TOPO_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_topo(struct vd_term *term, const struct vd_result *result);

#endif
