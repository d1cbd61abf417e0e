/* How a command ends: the verdict, on the terminal and in a file, and the exit status. */
#include "cli/command.h"

#include "base/clock.h"
#include "base/file.h"
#include "cli/output.h"
#include "diag/advice.h"
#include "diag/outcome.h"
#include "diag/rank.h"
#include "reports/compare.h"
#include "reports/figures.h"
#include "reports/verdict.h"
#include "reports/writer.h"
#include "run/baseline.h"
#include "version.h"

#include <unistd.h>

static void describe_call(const struct vd_call *call, struct vd_result *result)
{
	struct vd_invocation *invocation = &result->call;

	result->command = vd_copy(call->command->name);
	invocation->measures = call->command->measures;
	invocation->redacted = call->redact;
	/* A command after "--" may hold a secret. */
	invocation->repeatable = !call->redact && !call->rest.count;
	for (int i = 2; i < call->argc; i++)
		vd_strings_add(&invocation->arguments, call->argv[i]);
	invocation->launch_options = vd_launch_options_text(&call->nodes.launch);
	vd_for_each(path, &call->outputs) {
		if (!call->redact && vd_output_content(*path) == VD_CONTENT_RESULT)
			vd_set(&invocation->saved_as, *path);
	}
}

struct vd_result *vd_call_diagnose(struct vd_call *call, unsigned families)
{
	if (call->baseline)
		families |= VD_RULES_BASELINE;
	vd_baseline_unmark(call->evidence);
	if (vd_interrupted() && !call->open_ended && !vd_evidence_missing(call->evidence))
		vd_evidence_skip(call->evidence, VD_REST_OF_RUN, true, "interrupted");
	if (call->redact)
		vd_redact_evidence(call->redactor, call->evidence);

	struct vd_result *result = vd_diagnose(call->evidence, families);

	describe_call(call, result);
	vd_for_each(finding, &result->findings) {
		finding->ignored =
			finding->severity != VD_NOTE && vd_strings_has(&call->ignore, finding->id);
		if (finding->ignored)
			finding->severity = VD_NOTE;
	}
	if (call->ignore.count)
		vd_findings_rank(&result->findings, result->model);
	vd_baseline_mark(call->evidence, result);
	vd_advice_fit(result);
	result->change = vd_result_change_new(result, &call->ignore);
	vd_outcome_decide(result);
	return result;
}

struct page {
	const struct vd_result *result;
	vd_report_fn *report, *opening;
};

/* A terminal shows its last lines, and a document its first: the verdict goes where the eye is. */
static void write_page(struct vd_term *term, const void *data)
{
	const struct page *page = data;
	bool verdict_first = term->writer != &vd_plain_writer;

	vd_report_change(term, page->result);
	if (verdict_first) {
		vd_report_verdict(term, page->result);
		if (page->opening)
			page->opening(term, page->result);
		vd_figure_curve(term, page->result);
		vd_report_tested(term, page->result);
		vd_report_details(term, page->result);
	}
	if (term->writer == &vd_html_writer) {
		vd_figure_trees(term, page->result);
		vd_figure_heat(term, page->result);
		vd_figure_sweeps(term, page->result);
		vd_figure_counters(term, page->result);
	}
	if (page->report)
		page->report(term, page->result);
	vd_report_comparison(term, page->result);
	if (!verdict_first) {
		vd_report_details(term, page->result);
		vd_report_verdict(term, page->result);
	}
}

char *vd_call_text(const struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		   const char *path)
{
	vd_autofree char *title =
		vd_format("vmdiag %s (version " VD_VERSION ")", call->command->name);
	struct vd_output output = { title, write_page,
				    &(struct page){ result, report, call->opening }, result };

	return vd_output_text(&output, path, call->verbose);
}

int vd_call_save(struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		 struct vd_error *err)
{
	int failed = 0;

	vd_for_each(path, &call->outputs) {
		vd_autofree char *text = vd_call_text(call, result, report, *path);

		failed |= vd_call_write_file(call, *path, vd_output_content(*path), text, err);
	}
	return failed;
}

/* Whether a measurement would be lost. What was made from files can be made again. */
static bool needs_rescue(const struct vd_call *call, bool write_failed)
{
	vd_for_each(path, &call->written) {
		if (vd_output_content(*path) == VD_CONTENT_RESULT)
			return false;
	}
	if (call->evidence->inputs.count)
		return false;
	if (call->outputs.count)
		return write_failed;
	/* After a dropped connection the report reaches nobody. */
	return call->save_anyway || (vd_interrupted() && vd_fd_is_deserted(STDOUT_FILENO));
}

void vd_call_print(struct vd_call *call, const struct vd_result *result, vd_report_fn *report)
{
	struct vd_output output = { NULL, write_page,
				    &(struct page){ result, report, call->opening }, result };

	vd_output_print(&output, call->json, call->verbose);
	call->printed = true;
}

enum vd_exit vd_exit_status(const struct vd_result *result)
{
	if (vd_evidence_missing(result->evidence))
		return VD_EXIT_NOT_MEASURED;
	if (result->outcome == VD_OUTCOME_FAULTS)
		return VD_EXIT_FOUND;
	return result->outcome == VD_OUTCOME_UNDECIDED && result->call.measures ?
		       VD_EXIT_NOT_MEASURED :
		       VD_EXIT_CLEAN;
}

int vd_call_conclude(struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		     struct vd_error *err)
{
	/* Saved first, since printing can block; printed even if saving failed. */
	int failed = vd_call_save(call, result, report, err);

	if (needs_rescue(call, failed)) {
		vd_autofree char *json = vd_call_text(call, result, report, ".json");

		vd_call_rescue(call, json);
	}
	vd_call_print(call, result, report);
	return failed ? -1 : (int)vd_exit_status(result);
}

int vd_finish(struct vd_call *call, unsigned families, vd_report_fn *report, struct vd_error *err)
{
	vd_auto(vd_result) struct vd_result *result = vd_call_diagnose(call, families);

	return vd_call_conclude(call, result, report, err);
}

int vd_call_deliver(struct vd_call *call, enum vd_content content, const char *text,
		    struct vd_error *err)
{
	vd_for_each(path, &call->outputs) {
		if (vd_call_write_file(call, *path, content, text, err))
			return -1;
	}
	if (!call->json && !call->outputs.count)
		fputs(text, stdout);
	return 0;
}

int vd_call_emit(struct vd_call *call, const struct vd_result *result, enum vd_content content,
		 const char *text, struct vd_error *err)
{
	if (vd_call_deliver(call, content, text, err))
		return -1;
	if (call->json)
		vd_call_print(call, result, NULL);
	fflush(stdout);
	return 0;
}
