#include "diag/trials.h"

#include "cluster/launcher.h"

static bool writes_topology(const struct vd_fix *fix)
{
	return fix->where == VD_AT_JOB && vd_has(fix->command, "--emit nccl");
}

/* The command is read, so that what is tried is the very thing that the user is told to run. */
bool vd_fix_setting(const struct vd_fix *fix, struct vd_settings *settings)
{
	vd_autostrings struct vd_strings words = { 0 };

	if (fix->where != VD_AT_JOB || fix->workaround || !fix->command)
		return false;
	if (writes_topology(fix)) {
		vd_settings_set(settings, "NCCL_TOPO_FILE", VD_REPAIRED_FILE, NULL);
		return true;
	}
	if (vd_words_split(&words, fix->command, NULL) || words.count != 2 ||
	    !vd_starts(words.at[1], "NCCL_") || vd_starts(words.at[1], "NCCL_DEBUG"))
		return false;
	if (vd_same(words.at[0], "unset"))
		vd_settings_set(settings, words.at[1], "", NULL);
	else if (!vd_same(words.at[0], "export") ||
		 vd_settings_parse(settings, words.at[1], NULL, NULL))
		return false;
	return true;
}

/* A variable that nccl.conf sets cannot be unset, so it is tried with a harmless value. */
static bool tries(const struct vd_fix_trial *trial, const struct vd_setting *fix)
{
	const char *value = vd_settings_get(trial->values, fix->name);

	return value && !trial->hides &&
	       (vd_same(value, fix->value) || !*fix->value || vd_same(fix->name, "NCCL_TOPO_FILE"));
}

static const struct vd_fix_trial *best_trial(const struct vd_trials_view *view,
					     const struct vd_finding *finding)
{
	vd_autosettings struct vd_settings fixes = { 0 };
	const struct vd_fix_trial *best = NULL;

	vd_for_each(fix, &finding->fix)
		vd_fix_setting(fix, &fixes);
	vd_for_each(fix, &fixes) {
		vd_for_each(trial, &view->trials) {
			if (tries(trial, fix) && (!best || trial->result > best->result))
				best = trial;
		}
	}
	return best;
}

static void take_gain(struct vd_finding *finding, const struct vd_fix_trial *trial)
{
	double share = 1 - trial->before_gbytes_s.value / trial->after_gbytes_s.value;

	finding->certainty = VD_MEASURED;
	finding->loss_share = vd_real(share);
	finding->regained_gbytes_s = trial->network_gbytes_s;
	if (trial->network_gbytes_s.known)
		finding->loss_gbytes_s = vd_real(share * trial->network_gbytes_s.value);
}

/* There is no need to write the file again. */
static void advise_proven_file(struct vd_finding *finding, const char *path)
{
	vd_for_each(fix, &finding->fix) {
		if (!writes_topology(fix))
			continue;

		vd_autofree char *word = vd_shell_quote(path);

		vd_set(&fix->text,
		       "Put the topology file that was proven on every node, and give it "
		       "to the job.");
		free(fix->command);
		fix->command = vd_format("export NCCL_TOPO_FILE=%s", word);
	}
}

static void withdraw_harmful_fixes(struct vd_finding *finding, const struct vd_trials_view *view)
{
	vd_for_each(fix, &finding->fix) {
		vd_autosettings struct vd_settings own = { 0 };

		if (!vd_fix_setting(fix, &own))
			continue;
		vd_for_each(trial, &view->trials) {
			if (!trial->did_harm || !tries(trial, own.at))
				continue;
			free(fix->text);
			fix->text = vd_format("Do not apply %s yet: it did harm in its trial. Look "
					      "for another fault in what it would put to use.",
					      trial->setting);
			vd_set(&fix->command, NULL);
			vd_set(&fix->undo, NULL);
		}
	}
}

static void note_uncovered(struct vd_finding *finding, const struct vd_trials_view *view)
{
	vd_for_each(id, &view->uncovered) {
		vd_strings_add(&finding->uncovers, *id);
		vd_cite(finding, "it hides %s, which NCCL meets only once this is cured", *id);
	}
}

void vd_trials_weigh(const struct vd_trials_view *view, struct vd_findings *findings)
{
	vd_for_each(finding, findings) {
		const struct vd_fix_trial *trial =
			view->trials.count && finding->severity != VD_NOTE ?
				best_trial(view, finding) :
				NULL;

		if (!trial)
			continue;
		finding->trial_result = trial->result;
		finding->trial = vd_format("%s: %s", trial->setting, trial->text);
		/* Of several fixes that gain only together, none has a cost of its own. */
		if (trial->result == VD_TRIAL_PROVEN && trial->values->count == 1)
			take_gain(finding, trial);
		withdraw_harmful_fixes(finding, view);
		if (trial->kept)
			note_uncovered(finding, view);
		if (trial->result == VD_TRIAL_PROVEN && view->repaired_file &&
		    vd_settings_get(trial->values, "NCCL_TOPO_FILE"))
			advise_proven_file(finding, view->repaired_file);
	}
}

static bool is_out_of_the_jobs_hands(const struct vd_finding *finding)
{
	vd_for_each(fix, &finding->fix) {
		if (fix->where == VD_AT_HOST || fix->where == VD_AT_SWITCH)
			return true;
	}
	return false;
}

void vd_trials_note_left(struct vd_trials_view *view, const struct vd_findings *findings)
{
	vd_autostrings struct vd_strings cured = { 0 };

	vd_for_each(finding, findings) {
		if (finding->trial_result != VD_TRIAL_PROVEN)
			continue;
		vd_strings_add(&cured, finding->id);
		vd_for_each(symptom, &finding->chain)
			vd_strings_add(&cured, *symptom);
	}
	vd_for_each(finding, findings) {
		if (view->proven_settings.count && finding->severity != VD_NOTE &&
		    !vd_strings_has(&cured, finding->id) && is_out_of_the_jobs_hands(finding))
			vd_strings_add_once(&view->left_for_host, finding->id);
	}
}
