#include "diag/change.h"

#include "diag/recheck.h"
#include "diag/views/traits.h"
#include "diag/workarounds.h"

#include <math.h>

#define MOST_NAMED 4

static const struct vd_field finding_fields[] = {
	VD_FIELD(struct vd_changed_finding, id),
	VD_ENUM(struct vd_changed_finding, severity, vd_severity_names),
	VD_FIELD(struct vd_changed_finding, summary),
	VD_FIELD(struct vd_changed_finding, reason),
	{ 0 },
};
static const struct vd_type finding_type =
	VD_TYPE(struct vd_changed_finding, finding_fields, .key = "id");

static const struct vd_field change_fields[] = {
	VD_FIELD(struct vd_result_change, summary),
	VD_POINTER(struct vd_result_change, figure, vd_figure_change_type),
	VD_LIST(struct vd_result_change, gone, finding_type, .always = true),
	VD_LIST(struct vd_result_change, added, finding_type, .always = true),
	VD_LIST(struct vd_result_change, left, finding_type, .always = true),
	VD_LIST(struct vd_result_change, first_checked, finding_type, .always = true),
	VD_LIST(struct vd_result_change, not_rechecked, finding_type, .always = true),
	VD_FIELD(struct vd_result_change, changed, .always = true),
	VD_FIELD(struct vd_result_change, until_reboot),
	{ 0 },
};
const struct vd_type vd_result_change_type = VD_TYPE(struct vd_result_change, change_fields);

static bool is_listed(const struct vd_result_change *change, const char *id)
{
	return vd_list_find(&finding_type, &change->gone, id) ||
	       vd_list_find(&finding_type, &change->added, id) ||
	       vd_list_find(&finding_type, &change->left, id) ||
	       vd_list_find(&finding_type, &change->first_checked, id) ||
	       vd_list_find(&finding_type, &change->not_rechecked, id);
}

static void list(struct vd_changed_findings *findings, const struct vd_finding *finding,
		 enum vd_severity severity, const char *reason)
{
	*vd_push(findings) =
		(struct vd_changed_finding){ vd_copy(finding->id), severity,
					     vd_copy(finding->summary), vd_copy(reason) };
}

static void list_present(struct vd_result_change *change, const struct vd_result *before,
			 const struct vd_result *now, const struct vd_strings *ignored_ids)
{
	vd_for_each(finding, &now->findings) {
		bool is_new = finding->cause == VD_BELOW_BASELINE || finding->since_baseline ||
			      vd_strings_has(&before->passed, finding->id);
		struct vd_changed_findings *other = vd_result_find(before, finding->cause) ?
							    &change->left :
							    &change->first_checked;

		if (finding->severity != VD_NOTE && !vd_strings_has(ignored_ids, finding->id) &&
		    !is_listed(change, finding->id))
			list(is_new ? &change->added : other, finding, finding->severity, NULL);
	}
}

/* The setting with which NCCL ran, and which works around that fault; or NULL. */
static const struct vd_setting *workaround_in_use(const struct vd_evidence *evidence,
						  enum vd_cause_id cause)
{
	vd_autoarray struct VD_ARRAY_OF(const struct vd_settings *) all = { 0 };

	vd_for_each(sweep, &evidence->sweeps)
		*vd_push(&all) = &sweep->environment;
	vd_for_each(job, &evidence->nccl_jobs)
		*vd_push(&all) = &job->settings;
	vd_for_each(settings, &all) {
		vd_for_each(setting, *settings) {
			if (vd_cause_of_gain(setting->name, NULL, setting->value) == cause)
				return setting;
		}
	}
	return NULL;
}

static void list_earlier(struct vd_result_change *change, const struct vd_result *before,
			 const struct vd_result *now)
{
	vd_for_each(finding, &before->findings) {
		if (finding->severity == VD_NOTE || is_listed(change, finding->id))
			continue;

		const struct vd_finding *note = vd_result_find(now, finding->cause);
		vd_autofree char *doubt =
			note ? NULL : vd_recheck_doubt(before, now, finding->cause);
		const struct vd_setting *cover =
			doubt ? workaround_in_use(now->evidence, finding->cause) : NULL;
		vd_autofree char *hidden =
			cover ? vd_format("%s=%s works around it, and is no cure", cover->name,
					  cover->value) :
				NULL;

		if (note)
			list(&change->left, note, VD_NOTE, NULL);
		else if (hidden)
			list(&change->left, finding, VD_NOTE, hidden);
		else
			list(doubt ? &change->not_rechecked : &change->gone, finding,
			     finding->severity, doubt);
	}
}

static bool has_fallen(const struct vd_figure_change *figure)
{
	return vd_same(figure->verdict, "slower");
}

static bool has_moved(const struct vd_figure_change *figure)
{
	return !vd_same(figure->verdict, "same");
}

/* Jobs feel NCCL on the most nodes, at the largest size. Of other figures, falls come first. */
static bool leads(const struct vd_figure_change *a, const struct vd_figure_change *b)
{
	if (a->nccl_nodes != b->nccl_nodes)
		return a->nccl_nodes > b->nccl_nodes;
	if (a->nccl_size_bytes != b->nccl_size_bytes)
		return a->nccl_size_bytes > b->nccl_size_bytes;
	if (has_fallen(a) != has_fallen(b))
		return has_fallen(a);
	if (has_moved(a) != has_moved(b))
		return has_moved(a);
	return fabs(a->change_percent) > fabs(b->change_percent);
}

static void add_figures(struct vd_result_change *change, const struct vd_comparison *comparison,
			struct vd_strings *parts)
{
	const struct vd_figure_change *lead = comparison->figures.at;
	size_t slower = 0, faster = 0;

	if (!comparison->figures.count)
		return;
	vd_for_each(figure, &comparison->figures)
		lead = leads(figure, lead) ? figure : lead;
	vd_for_each(figure, &comparison->figures) {
		slower += figure != lead && has_fallen(figure);
		faster += has_moved(figure) && !has_fallen(figure);
	}
	change->figure = vd_struct_clone(&vd_figure_change_type, lead);

	vd_autofree char *size = has_moved(lead) ? vd_format("%+.0f%%", lead->change_percent) :
						   vd_copy("within the noise");

	vd_strings_addf(parts, "%s to %s %s (%s)", vd_number_text(lead->before).text,
			vd_number_text(lead->after).text, lead->unit, size);
	if (slower)
		vd_strings_addf(parts, "slower: %zu other figure%s", slower, vd_plural(slower));
	if (faster && (!has_moved(lead) || has_fallen(lead)))
		vd_strings_addf(parts, "faster: %zu other figure%s", faster, vd_plural(faster));
}

static void list_configuration(struct vd_result_change *change, const struct vd_result *result)
{
	const struct vd_comparison *comparison = result->views.compare->baseline;
	size_t ports = 0;

	vd_for_each(setting, &comparison->configuration)
		ports += vd_starts(setting->name, VD_TRAIT_ACS_OF);
	if (ports)
		vd_strings_addf(&change->changed, "ACS on %zu port%s", ports, vd_plural(ports));
	vd_for_each(setting, &comparison->configuration) {
		if (!vd_starts(setting->name, VD_TRAIT_ACS_OF))
			vd_strings_add(&change->changed, setting->name);
	}
	vd_for_each(survey, &result->views.pci->pcie) {
		if (ports && change->until_reboot.count < MOST_NAMED)
			vd_strings_add_once(&change->until_reboot, survey->until_reboot);
	}
}

static void add_names(struct vd_strings *parts, const char *label, const struct vd_strings *names)
{
	vd_autofree char *text = vd_strings_brief(names, MOST_NAMED);

	if (names->count)
		vd_strings_addf(parts, "%s: %s", label, text);
}

static void add_ids(struct vd_strings *parts, const char *label,
		    const struct vd_changed_findings *findings)
{
	vd_autostrings struct vd_strings ids = { 0 };

	vd_for_each(finding, findings)
		vd_strings_addf(&ids, "%s%s", finding->id,
				finding->reason && finding->severity == VD_NOTE ?
					" (behind a workaround)" :
					"");
	add_names(parts, label, &ids);
}

static void summarise(struct vd_result_change *change, const struct vd_comparison *comparison)
{
	vd_autostrings struct vd_strings parts = { 0 };

	add_figures(change, comparison, &parts);
	add_ids(&parts, "gone", &change->gone);
	add_ids(&parts, "new", &change->added);
	add_names(&parts, "changed", &change->changed);
	add_ids(&parts, "found, and not checked before", &change->first_checked);
	add_ids(&parts, "left", &change->left);
	add_ids(&parts, "not checked again", &change->not_rechecked);
	change->summary = parts.count ? vd_strings_join(&parts, "; ") :
					vd_copy("none in what both results hold");
}

struct vd_result_change *vd_result_change_new(const struct vd_result *result,
					      const struct vd_strings *ignored_ids)
{
	const struct vd_evidence *evidence = result->evidence;

	if (!evidence->baseline)
		return NULL;

	/* Both sides meet the same rules: the command's, or all where it only compares. */
	bool only_compares = result->families == VD_RULES_BASELINE;
	unsigned families = only_compares ? VD_RULES_ALL : result->families;
	vd_auto(vd_result) struct vd_result *before = vd_diagnose(evidence->baseline, families);
	vd_auto(vd_result) struct vd_result *whole =
		only_compares ? vd_diagnose(evidence, families) : NULL;
	struct vd_result_change *change = vd_new(struct vd_result_change);

	list_present(change, before, whole ? whole : result, ignored_ids);
	list_earlier(change, before, whole ? whole : result);
	change->has_more =
		whole && change->added.count + change->first_checked.count + change->left.count >
				 result->findings.count;
	list_configuration(change, result);
	summarise(change, result->views.compare->baseline);
	return change;
}
