/* Many nodes at a glance: who answered, what the search found, and who differs from the rest. */
#ifndef VD_REPORTS_FLEET_H
#define VD_REPORTS_FLEET_H

#include "diag/result.h"
#include "reports/term.h"

/* Prints nothing for one node, unless that was a rehearsal. */
void vd_report_fleet(struct vd_term *term, const struct vd_result *result);

#endif
