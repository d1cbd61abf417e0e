/* What the NICs' counters did, and the ports that they belong to. */
#ifndef VD_REPORTS_COUNTERS_H
#define VD_REPORTS_COUNTERS_H

#include "diag/result.h"
#include "reports/term.h"

/* Each prints nothing where the result has nothing for it. */

/* Traffic, pauses and loss for each NIC, their course over time, and the counters that moved. */
void vd_report_counters(struct vd_term *term, const struct vd_result *result);
/* Only the counters of trouble that moved, step by step, and the host port behind each VF. */
void vd_report_counters_moved(struct vd_term *term, const struct vd_result *result);
/* Each machine's ports, and which are rails. */
void vd_report_ports(struct vd_term *term, const struct vd_result *result);

/* One interval of a series that is being taken. The first also prints the header. */
void vd_report_interval(struct vd_term *term, double time_s, const struct vd_growths *rows,
			bool first);

#endif
