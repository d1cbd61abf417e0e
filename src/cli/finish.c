/* How a command ends: the verdict, on the terminal and in a file, and the exit status. */
#include "cli/command.h"

#include "base/file.h"
#include "cli/status.h"
#include "diag/rank.h"
#include "diag/redact.h"
#include "reports/verdict.h"

#define JSON_FLAGS (JSON_INDENT(1) | JSON_REAL_PRECISION(15))

struct vd_result *vd_call_diagnose(struct vd_call *call, unsigned families)
{
	if (call->redact)
		vd_evidence_redact(call->evidence);

	struct vd_result *result = vd_diagnose(call->evidence, families);

	result->command = vd_copy(call->command->name);
	if (!call->ignore.count)
		return result;
	vd_for_each(finding, &result->findings) {
		if (vd_strings_has(&call->ignore, finding->id))
			finding->severity = VD_NOTE;
	}
	vd_findings_rank(&result->findings, call->evidence);
	return result;
}

int vd_call_save(const struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		 struct vd_error *err)
{
	(void)report;
	if (!call->output)
		return 0;

	vd_autojson *json = vd_result_to_json(result);
	vd_autofree char *text = json_dumps(json, JSON_FLAGS);

	if (!text)
		abort();

	size_t length = strlen(text);

	text[length] = '\n';
	return vd_file_write(call->output, text, length + 1, err);
}

void vd_call_print(const struct vd_call *call, const struct vd_result *result, vd_report_fn *report)
{
	struct vd_term term = vd_term_on(stdout);

	vd_status_erase();
	if (call->json) {
		vd_autojson *json = vd_result_to_json(result);

		json_dumpf(json, stdout, JSON_FLAGS);
		putchar('\n');
		return;
	}
	term.verbose = call->verbose;
	if (report)
		report(&term, result);
	vd_report_verdict(&term, result);
}

enum vd_exit vd_exit_status(const struct vd_result *result)
{
	vd_for_each(skipped, &result->evidence->skipped) {
		if (skipped->asked)
			return VD_EXIT_NOT_MEASURED;
	}
	if (vd_result_count(result, VD_ERROR) || vd_result_count(result, VD_WARNING))
		return VD_EXIT_FOUND;
	return VD_EXIT_CLEAN;
}

int vd_finish(struct vd_call *call, unsigned families, vd_report_fn *report, struct vd_error *err)
{
	vd_auto(vd_result) struct vd_result *result = vd_call_diagnose(call, families);
	/* Saved first, since a closed pipe ends the printing; printed even if saving failed. */
	int failed = vd_call_save(call, result, report, err);

	vd_call_print(call, result, report);
	if (failed)
		call->json = false;
	return failed ? -1 : (int)vd_exit_status(result);
}
