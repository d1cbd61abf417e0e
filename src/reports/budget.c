#include "reports/budget.h"

#include "base/units.h"
#include "reports/figures.h"

/* A fall under this share of the top would print as noise, such as 0.000003. */
#define SMALLEST_SHOWN_SHARE 0.001

static bool shows_fall(const struct vd_budget_step *step, double top_gbytes_s)
{
	return step->fall_gbytes_s > SMALLEST_SHOWN_SHARE * top_gbytes_s;
}

static void add_row(struct vd_table *table, const struct vd_budget_step *step, double top_gbytes_s)
{
	enum vd_style style = step->finding || step->unexplained ? VD_WARN : VD_PLAIN;
	vd_autofree char *charged = vd_strings_join(&step->findings, ", ");
	bool fell = shows_fall(step, top_gbytes_s);

	vd_table_cell(table, VD_PLAIN, "%s", vd_ladder[step->rung].title);
	vd_table_cell(table, VD_PLAIN, "%s", vd_number_text(step->gbytes_s).text);
	vd_table_cell(table, style, "%s", fell ? vd_number_text(step->fall_gbytes_s).text : "");
	if (step->bypassed)
		vd_table_cell(table, VD_DIM, "no limit for NCCL");
	else if (step->within_noise && fell)
		vd_table_cell(table, VD_DIM, "within its noise");
	else if (step->finding && step->unexplained)
		vd_table_cell(table, style, "%s; %s unexplained", charged,
			      vd_number_text(step->unexplained_gbytes_s).text);
	else
		vd_table_cell(table, style, "%s", step->unexplained ? "unexplained" : charged);
}

static void tell_of_repeats(struct vd_term *term, const struct vd_evidence *evidence)
{
	size_t count = evidence->rdma_runs_set_aside.count;

	if (count)
		vd_term_text(term, 2, VD_DIM,
			     "%zu unsteady %s measured twice; the better run counts.", count,
			     count == 1 ? "step was" : "steps were");
}

static char *unexplained_text(const struct vd_budget *budget, double top_gbytes_s)
{
	bool unproven = false, noisy = false;

	vd_for_each(step, &budget->steps) {
		unproven |= step->unproven;
		noisy |= step->within_noise && shows_fall(step, top_gbytes_s);
	}
	if (budget->unexplained_gbytes_s > 0)
		return vd_format("%s%s", unproven ? "at least " : "",
				 vd_number_text(budget->unexplained_gbytes_s).text);
	if (unproven)
		return vd_copy("not known until the faults are mended");
	return vd_copy(noisy ? "none beyond the noise" : "none");
}

void vd_report_budget(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_budget *budget = result->views.budget ? result->views.budget->budget : NULL;
	vd_autotable struct vd_table table = { .align = "lrrl" };

	if (!budget)
		return;

	double top_gbytes_s = budget->measured_gbytes_s.value + budget->lost_gbytes_s;
	vd_autofree char *unexplained = unexplained_text(budget, top_gbytes_s);

	vd_term_heading(term, "Loss budget, in GB/s per node and direction");
	vd_figure_budget(term, budget);
	vd_table_header(&table, "Step", "GB/s", "Lost", "To");
	if (budget->ceiling_gbytes_s.known && budget->steps.at->fall_gbytes_s > 0) {
		vd_table_cell(&table, VD_PLAIN, "Hardware at its best");
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(top_gbytes_s).text);
		vd_table_cell(&table, VD_PLAIN, "%s", "");
		vd_table_cell(&table, VD_PLAIN, "%s", "");
	}
	vd_for_each(step, &budget->steps)
		add_row(&table, step, top_gbytes_s);
	vd_term_table(term, 2, &table);
	if (budget->took_part)
		vd_term_text(term, 2, VD_WARN, "%s. The ceiling and the steps are for those.",
			     budget->took_part);
	tell_of_repeats(term, result->evidence);
	if (!budget->ceiling_gbytes_s.known)
		vd_term_text(term, 2, VD_PLAIN, "Measured %s. The ceiling is not known.",
			     vd_number_text(budget->measured_gbytes_s.value).text);
	else if (top_gbytes_s > 0)
		vd_term_text(term, 2, VD_PLAIN, "Measured %s of %s (%.0f%%). Unexplained: %s.",
			     vd_number_text(budget->measured_gbytes_s.value).text,
			     vd_number_text(top_gbytes_s).text,
			     100 * budget->measured_gbytes_s.value / top_gbytes_s, unexplained);
}
