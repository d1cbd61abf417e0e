#include "reports/verdict.h"

void vd_report_verdict(struct vd_term *term, const struct vd_result *result)
{
	vd_for_each(finding, &result->findings) {
		vd_autofree char *subjects = vd_strings_join(&finding->subjects, ", ");

		vd_term_heading(term, "%s (%s): %s", finding->id,
				vd_severity_names[finding->severity], subjects);
		vd_term_text(term, 3, VD_PLAIN, "%s", finding->summary);
		vd_for_each(line, &finding->evidence)
			vd_term_item(term, 3, "-", "%s", *line);
		vd_for_each(fix, &finding->fix)
			vd_term_item(term, 3, "Fix:", "%s %s", fix->text, vd_or(fix->command, ""));
	}
	vd_for_each(gap, &result->not_checked)
		vd_term_item(term, 0, "Not checked:", "%s: %s", gap->id, gap->reason);
}
