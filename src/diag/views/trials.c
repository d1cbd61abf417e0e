#include "diag/views/trials.h"

static const struct vd_field trial_fields[] = {
	VD_FIELD(struct vd_fix_trial, setting),
	VD_ENUM(struct vd_fix_trial, result, vd_trial_result_names),
	VD_FIELD(struct vd_fix_trial, text),
	VD_FIELD(struct vd_fix_trial, before_gbytes_s),
	VD_FIELD(struct vd_fix_trial, after_gbytes_s),
	VD_FIELD(struct vd_fix_trial, hides),
	VD_FIELD(struct vd_fix_trial, did_harm),
	VD_FIELD(struct vd_fix_trial, kept),
	{ 0 },
};
static const struct vd_type trial_type =
	VD_TYPE(struct vd_fix_trial, trial_fields, .key = "setting");

static const struct vd_field view_fields[] = {
	VD_LIST(struct vd_trials_view, trials, trial_type),
	VD_LIST(struct vd_trials_view, proven_settings, vd_setting_type),
	VD_FIELD(struct vd_trials_view, proven_gain),
	VD_FIELD(struct vd_trials_view, uncovered, .unsaved = true),
	VD_FIELD(struct vd_trials_view, left_for_host),
	VD_LIST(struct vd_trials_view, stages, vd_sweep_table_type, .unsaved = true),
	{ 0 },
};
const struct vd_type vd_trials_view_type = VD_TYPE(struct vd_trials_view, view_fields);

static bool is_by_default(const struct vd_sweep_table *stage, const struct vd_sweep_row *row)
{
	return stage->sweep->settings.at[row - stage->rows.at].by_default;
}

/* To run at all, where the baseline never did, is a win too. */
static bool won(const struct vd_sweep_table *stage, const struct vd_sweep_row *row)
{
	const struct vd_sweep_row *baseline = stage->rows.at;

	return row->verdict == VD_ROW_BETTER ||
	       (baseline->failure && !baseline->busbw_gbytes_s.known && !row->failure &&
		row->verdict == VD_ROW_UNDECIDED && row->busbw_gbytes_s.known);
}

/* One cure stands before several at once, which say less of the cause. */
static int precedence(const struct vd_sweep_table *stage, const struct vd_sweep_row *row)
{
	if (is_by_default(stage, row))
		return 0;
	return vd_sweep_row_values(stage, row)->count > 1 ? 1 : 2;
}

const struct vd_sweep_row *vd_stage_winner(const struct vd_sweep_table *stage)
{
	const struct vd_sweep_row *best = NULL;

	vd_for_each(row, &stage->rows) {
		int lead = best ? precedence(stage, row) - precedence(stage, best) : 1;

		if (won(stage, row) &&
		    (lead > 0 || (!lead && row->busbw_gbytes_s.value > best->busbw_gbytes_s.value)))
			best = row;
	}
	return best;
}

static char *gain_text(struct vd_real before, struct vd_real after)
{
	if (!before.known)
		return vd_format("from a failure to %s GB/s", vd_number_text(after.value).text);
	return vd_format("%s to %s GB/s", vd_number_text(before.value).text,
			 vd_number_text(after.value).text);
}

static enum vd_trial_result result_of(const struct vd_sweep_table *stage,
				      const struct vd_sweep_row *row)
{
	if (won(stage, row))
		return VD_TRIAL_PROVEN;
	return row->verdict == VD_ROW_WORSE || row->verdict == VD_ROW_NO_DIFFERENT ?
		       VD_TRIAL_NO_GAIN :
		       VD_TRIAL_OPEN;
}

static char *text_of(const struct vd_fix_trial *trial, const struct vd_sweep_row *row)
{
	vd_autofree char *gain = gain_text(trial->before_gbytes_s, trial->after_gbytes_s);

	if (trial->result == VD_TRIAL_PROVEN)
		return vd_format("proven: %s", gain);
	if (trial->result == VD_TRIAL_NO_GAIN)
		return vd_format("tried: %s (%s)", trial->did_harm ? "worse" : "no gain", gain);
	if (trial->did_harm)
		return vd_format("tried: NCCL fails with it: %s",
				 vd_or(row->reason, "no reason given"));
	return vd_format("%s: %s", row->launches ? "tried, and not decided" : "not tried",
			 vd_or(row->reason, row->cut_short ? "the time ran out" :
							     "the launches differ too much"));
}

/* A later stage has the last word, unless it only shows that another cure has done the work. */
static struct vd_fix_trial *note_row(struct vd_trials_view *view,
				     const struct vd_sweep_table *stage,
				     const struct vd_sweep_row *row, bool kept)
{
	struct vd_fix_trial *trial = vd_list_get(&trial_type, &view->trials, row->setting);
	enum vd_trial_result result = result_of(stage, row);

	if (trial->result == VD_TRIAL_PROVEN && result != VD_TRIAL_PROVEN)
		return trial;
	trial->values = vd_sweep_row_values(stage, row);
	trial->result = result;
	trial->before_gbytes_s = stage->rows.at->busbw_gbytes_s;
	trial->after_gbytes_s = row->busbw_gbytes_s;
	trial->network_gbytes_s = row->network_gbytes_s;
	trial->did_harm = row->verdict == VD_ROW_WORSE ||
			  (row->failure && !stage->rows.at->failure && result != VD_TRIAL_PROVEN);
	trial->kept = kept;
	vd_set(&trial->hides,
	       row->tests && is_by_default(stage, row) ? vd_cause(row->tests)->id : NULL);
	free(trial->text);
	trial->text = text_of(trial, row);
	return trial;
}

static void keep(struct vd_trials_view *view, const struct vd_fix_trial *trial,
		 const struct vd_sweep_table *first)
{
	vd_for_each(value, trial->values) {
		if (value->name)
			vd_settings_set(&view->proven_settings, value->name,
					vd_or(value->value, ""), trial->hides);
	}
	view->first = first->sweep;
	free(view->proven_gain);
	view->proven_gain = gain_text(first->rows.at->busbw_gbytes_s, trial->after_gbytes_s);
}

static void note_stage(struct vd_trials_view *view, const struct vd_sweep_table *stage)
{
	const struct vd_sweep_row *winner = vd_stage_winner(stage);

	for (const struct vd_sweep_row *row = stage->rows.at + 1;
	     row < stage->rows.at + stage->rows.count; row++) {
		bool is_one_fix = precedence(stage, row) == 2;

		if (row == winner)
			keep(view, note_row(view, stage, row, true), view->stages.at);
		else if (is_one_fix)
			note_row(view, stage, row, false);
	}
}

/* Where no cure won, what the sweep itself found is all that is proven. */
static void take_keepers(struct vd_trials_view *view, const struct vd_sweep_table *table)
{
	const struct vd_sweep_row *best = table->kept_row;

	if (!best || view->proven_settings.count)
		return;
	keep(view, note_row(view, table, best, true), table);
	/* A combination's variables each hide a fault of their own. */
	vd_for_each(row, &table->rows) {
		vd_for_each(value, vd_sweep_row_values(table, row)) {
			struct vd_setting *kept =
				vd_list_find(&vd_setting_type, &view->proven_settings, value->name);

			if (kept && row->hides && vd_same(kept->value, value->value))
				vd_set(&kept->source, row->hides);
		}
	}
}

/* Whether that fault's workaround was of no use before any cure. */
static bool gained_nothing_at_first(const struct vd_sweep_view *sweeps, const char *id)
{
	vd_for_each(table, &sweeps->sweeps) {
		vd_for_each(row, &table->rows) {
			if (row->tests && vd_same(vd_cause(row->tests)->id, id))
				return row->verdict == VD_ROW_NOT_APPLICABLE ||
				       result_of(table, row) == VD_TRIAL_NO_GAIN;
		}
	}
	return false;
}

/* The user is shown the file that jobs can be given. */
static void name_repaired_file(struct vd_fix_trial *trial, const char *path)
{
	vd_autofree char *label = vd_steal(&trial->setting);
	const char *rest = vd_after(label, "NCCL_TOPO_FILE=" VD_REPAIRED_FILE);

	trial->setting = !rest || !path ? vd_steal(&label) :
					  vd_format("%.*s%s%s",
						    (int)(rest - label - strlen(VD_REPAIRED_FILE)),
						    label, path, rest);
}

struct vd_trials_view *vd_trials_view_new(const struct vd_evidence *evidence,
					  const struct vd_sweep_view *sweeps)
{
	struct vd_trials_view *view = vd_new(struct vd_trials_view);

	vd_for_each(sweep, &evidence->fix_sweeps) {
		vd_autofree struct vd_sweep_table *stage =
			sweep->settings.count ? vd_sweep_table_new(sweep) : NULL;

		if (stage)
			*vd_push(&view->stages) = *stage;
	}
	vd_for_each(stage, &view->stages)
		note_stage(view, stage);
	vd_for_each(table, &sweeps->sweeps) {
		if (table->sweep->of_check)
			take_keepers(view, table);
	}
	view->repaired_file = evidence->repaired_file;
	vd_for_each(trial, &view->trials) {
		name_repaired_file(trial, view->repaired_file);
		if (trial->kept && trial->hides && gained_nothing_at_first(sweeps, trial->hides))
			vd_strings_add(&view->uncovered, trial->hides);
	}
	return view;
}
