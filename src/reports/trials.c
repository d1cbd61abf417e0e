#include "reports/trials.h"

#include "diag/trials.h"
#include "reports/sweep.h"

#define LABEL_GAP "         "

void vd_report_trials(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_trials_view *view = result->views.trials;
	vd_autofree char *left = vd_strings_join(&view->left_for_host, ", ");
	size_t kept = 0;

	vd_for_each(trial, &view->trials) {
		vd_term_item(term, 0, trial == view->trials.at ? "Fixes:   " : LABEL_GAP,
			     "%s: %s%s%s.", trial->setting, trial->text,
			     trial->hides ? ", as a workaround for " : "", vd_or(trial->hides, ""));
		kept += trial->kept;
	}
	if (kept > 1)
		vd_term_item(term, 0, "Together:", "%s.", view->proven_gain);
	if (*left)
		vd_term_item(term, 0, "Left:    ", "for the owner of host and network: %s.", left);
}

char *vd_report_trials_conf(const struct vd_trials_view *view, const char *topo_file)
{
	vd_autosettings struct vd_settings settings = { 0 };
	struct vd_buffer text = { 0 };

	vd_settings_update(&settings, &view->proven_settings);
	if (vd_same(vd_settings_get(&settings, "NCCL_TOPO_FILE"), VD_REPAIRED_FILE))
		vd_settings_set(&settings, "NCCL_TOPO_FILE", topo_file, NULL);
	vd_buffer_addf(&text, "# From vmdiag check, proven together on %u ranks: %s.\n",
		       view->first->ranks, view->proven_gain);
	vd_add_conf_lines(&text, view->first, &settings);
	return vd_buffer_take(&text);
}
