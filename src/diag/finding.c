#include "diag/finding.h"

#include <stdio.h>

#include "base/map.h"
#include "model/evidence.h"

/* A list of this length is no longer searched for each new entry. */
#define LONG_LIST 64

const char *const vd_certainty_names[] = { "", "suspected", "observed", "measured", NULL };
const char *const vd_trial_result_names[] = { "", "no-gain", "undecided", "proven", NULL };
const char *const vd_where_names[] = { "", "host", "switch", "guest", "job", NULL };

static const struct vd_field fix_fields[] = {
	VD_ENUM(struct vd_fix, where, vd_where_names),
	VD_FIELD(struct vd_fix, text),
	VD_FIELD(struct vd_fix, command),
	VD_FIELD(struct vd_fix, undo),
	VD_FIELD(struct vd_fix, persist),
	VD_FIELD(struct vd_fix, workaround),
	{ 0 },
};
const struct vd_type vd_fix_type = VD_TYPE(struct vd_fix, fix_fields);

static const struct vd_field finding_fields[] = {
	VD_FIELD(struct vd_finding, id),
	VD_ENUM(struct vd_finding, severity, vd_severity_names),
	VD_ENUM(struct vd_finding, certainty, vd_certainty_names),
	VD_FIELD(struct vd_finding, subjects, .always = true),
	VD_FIELD(struct vd_finding, nodes),
	VD_FIELD(struct vd_finding, nics),
	VD_FIELD(struct vd_finding, summary),
	VD_FIELD(struct vd_finding, evidence, .always = true),
	VD_LIST(struct vd_finding, fix, vd_fix_type, .always = true),
	VD_FIELD(struct vd_finding, loss_share),
	VD_FIELD(struct vd_finding, loss_gbytes_s),
	VD_FIELD(struct vd_finding, regained_gbytes_s),
	VD_ENUM(struct vd_finding, trial_result, vd_trial_result_names),
	VD_FIELD(struct vd_finding, trial),
	VD_FIELD(struct vd_finding, caused_by),
	VD_FIELD(struct vd_finding, chain),
	VD_FIELD(struct vd_finding, uncovers),
	{ 0 },
};
const struct vd_type vd_finding_type = VD_TYPE(struct vd_finding, finding_fields);

bool vd_fix_same_advice(const struct vd_fix *a, const struct vd_fix *b)
{
	return a->where == b->where && vd_same(a->text, b->text);
}

void vd_finding_add(struct vd_strings *list, const char *text)
{
	if (list->count < LONG_LIST)
		vd_strings_add_once(list, text);
	else if (text && !vd_same(list->at[list->count - 1], text))
		vd_strings_add(list, text);
}

static void drop_repeats(struct vd_strings *list)
{
	vd_automap struct vd_map seen = { 0 };
	size_t kept = 0;

	if (list->count <= LONG_LIST)
		return;
	vd_for_each(text, list) {
		if (vd_map_get(&seen, *text, NULL)) {
			free(*text);
		} else {
			vd_map_put(&seen, *text, 0);
			list->at[kept++] = *text;
		}
	}
	list->count = kept;
}

void vd_finding_drop_repeats(struct vd_finding *finding)
{
	drop_repeats(&finding->subjects);
	drop_repeats(&finding->nodes);
	drop_repeats(&finding->nics);
	drop_repeats(&finding->evidence);
}

static void keep_larger(struct vd_real *kept, struct vd_real other)
{
	if (other.known && (!kept->known || other.value > kept->value))
		*kept = other;
}

void vd_finding_keep_larger_losses(struct vd_finding *into, const struct vd_finding *other)
{
	keep_larger(&into->loss_share, other->loss_share);
	keep_larger(&into->loss_gbytes_s, other->loss_gbytes_s);
	keep_larger(&into->regained_gbytes_s, other->regained_gbytes_s);
	into->since_baseline |= other->since_baseline;
}

bool vd_finding_may_be_on(const struct vd_evidence *evidence, const struct vd_finding *finding,
			  const char *node)
{
	if (!node || !finding->nodes.count)
		return true;

	const struct vd_machine *own = vd_machine_find(evidence, node);
	const struct vd_machine *other = vd_machine_find(evidence, finding->nodes.at[0]);

	/* Files that name no machine may be of any host in a log or a run. */
	if (own ? own->unnamed && !other : other && other->unnamed)
		return true;
	vd_for_each(name, &finding->nodes) {
		if (vd_same_node(*name, node))
			return true;
	}
	return false;
}

bool vd_finding_cost_is_proven(const struct vd_finding *finding)
{
	return (finding->regained_gbytes_s.known && !finding->charged_beyond_trial) ||
	       (vd_cause_is(finding->cause, VD_MEASURES_ITS_COST) &&
		finding->certainty == VD_MEASURED);
}

struct vd_short_text vd_finding_cost_text(const struct vd_finding *finding)
{
	struct vd_short_text cost;

	snprintf(cost.text, sizeof(cost.text), "%s%s",
		 vd_finding_cost_is_proven(finding) ? "" : "up to ",
		 vd_number_text(finding->loss_gbytes_s.value).text);
	return cost;
}

void vd_cite(struct vd_finding *finding, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vd_autofree char *line = vd_format_list(format, arguments);
	va_end(arguments);
	vd_finding_add(&finding->evidence, line);
}

void vd_finding_advise(struct vd_finding *finding, const struct vd_advice *advice)
{
	vd_for_each(fix, &finding->fix) {
		if (vd_same(fix->command, advice->command) && vd_same(fix->text, advice->text) &&
		    fix->where == advice->where)
			return;
	}
	*vd_push(&finding->fix) = (struct vd_fix){
		.where = advice->where,
		.text = vd_copy(advice->text),
		.command = vd_copy(advice->command),
		.undo = vd_copy(advice->undo),
		.persist = vd_copy(advice->persist),
		.workaround = advice->workaround,
	};
}
