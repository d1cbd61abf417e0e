/* The role of each machine, and its GPU-NIC paths hop by hop. */
#ifndef VD_REPORTS_PCI_H
#define VD_REPORTS_PCI_H

#include "diag/result.h"
#include "reports/term.h"

void vd_report_pci(struct vd_term *term, const struct vd_result *result);

#endif
