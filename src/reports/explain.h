/* The catalogue of findings, for `explain` and the manual. */
#ifndef VD_REPORTS_EXPLAIN_H
#define VD_REPORTS_EXPLAIN_H

#include "base/schema.h"
#include "diag/causes.h"
#include "reports/term.h"

void vd_report_cause(struct vd_term *term, const struct vd_cause *cause);
void vd_report_causes(struct vd_term *term);
/* Of one cause, or of all for NULL. */
json_t *vd_causes_to_json(const struct vd_cause *only);

#endif
