#include "reports/compare.h"

#include "base/units.h"

/* Without --verbose. */
#define MOST_UNMATCHED 6

static void report_figures(struct vd_term *term, const struct vd_comparison *comparison)
{
	vd_autotable struct vd_table table = { .align = "lrrlrl" };
	size_t shown = term->verbose ? comparison->unmatched.count :
				       VD_MIN(comparison->unmatched.count, MOST_UNMATCHED);

	vd_term_heading(term, "Bandwidth against %s", vd_or(comparison->file, "the baseline"));
	vd_table_header(&table, "Measurement", "Before", "Now", "", "Change", "");
	vd_for_each(figure, &comparison->figures) {
		enum vd_style style = vd_same(figure->verdict, "slower") ? VD_WARN : VD_PLAIN;

		vd_table_cell(&table, VD_PLAIN, "%s", figure->name);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(figure->before).text);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(figure->after).text);
		vd_table_cell(&table, VD_PLAIN, "%s", figure->unit);
		vd_table_cell(&table, style, "%+.0f%%", figure->change_percent);
		vd_table_cell(&table, style, "%s",
			      vd_same(figure->verdict, "same") ? "within noise" : figure->verdict);
	}
	if (comparison->figures.count)
		vd_term_table(term, 2, &table);
	else
		vd_term_text(term, 2, VD_PLAIN, "No measurement is in both.");
	for (size_t i = 0; i < shown; i++)
		vd_term_item(term, 2, "-", "%s", comparison->unmatched.at[i]);
	if (shown < comparison->unmatched.count)
		vd_term_item(term, 2, "-", "and %zu more (--verbose)",
			     comparison->unmatched.count - shown);
}

void vd_report_comparison(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_comparison *comparison = result->views.compare->baseline;
	vd_autotable struct vd_table table = { .align = "lll" };

	if (!comparison)
		return;
	report_figures(term, comparison);
	vd_term_heading(term, "Changes in configuration");
	vd_table_header(&table, "", "Before", "Now");
	vd_for_each(change, &comparison->configuration) {
		vd_table_cell(&table, VD_PLAIN, "%s", change->name);
		vd_table_cell(&table, VD_PLAIN, "%s", change->before);
		vd_table_cell(&table, VD_PLAIN, "%s", change->after);
	}
	if (comparison->configuration.count)
		vd_term_table(term, 2, &table);
	else
		vd_term_text(term, 2, VD_PLAIN, "None among the facts that both results hold.");
}
