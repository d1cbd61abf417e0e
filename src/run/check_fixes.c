#include "run/check_fixes.h"

#include "base/clock.h"
#include "base/file.h"
#include "diag/families.h"
#include "diag/measured_file.h"
#include "diag/result.h"
#include "diag/trials.h"

#define MOST_STAGES 4
#define MOST_FIXES 6
#define REPEATS 10

int vd_repaired_files(const struct vd_evidence *evidence, const char *given,
		      const struct vd_strings *nodes, struct vd_settings *files,
		      struct vd_error *err)
{
	vd_autofree char *for_all = given ? vd_file_read(given, VD_MOST_TOPO_FILE_BYTES, err) :
					    vd_measured_nccl_file(evidence, NULL, NULL, err);

	if (for_all)
		vd_settings_set(files, "", for_all, NULL);
	if (for_all || given)
		return for_all ? 0 : -1;
	vd_for_each(node, nodes) {
		vd_autofree char *own = vd_measured_nccl_file(evidence, *node, NULL, err);

		if (!own)
			return -1;
		vd_settings_set(files, *node, own, NULL);
	}
	return 0;
}

/* The likeliest cause comes first, and has its way where two want one variable. */
static void list_fixes(const struct vd_evidence *evidence, const struct vd_settings *environment,
		       struct vd_settings *fixes)
{
	vd_auto(vd_result) struct vd_result *result = vd_diagnose(evidence, VD_RULES_ALL);

	vd_for_each(finding, &result->findings) {
		vd_autosettings struct vd_settings own = { 0 };

		vd_for_each(fix, &finding->fix)
			vd_fix_setting(fix, &own);
		vd_for_each(fix, &own) {
			const char *now = vd_or(vd_settings_get(environment, fix->name), "");
			const char *remedy =
				*fix->value ? NULL : vd_sweep_remedy(environment, fix->name);

			if (finding->severity != VD_NOTE && fixes->count < MOST_FIXES &&
			    !vd_same(now, fix->value) && !vd_settings_get(fixes, fix->name))
				vd_settings_set(fixes, fix->name, vd_or(remedy, fix->value), NULL);
		}
	}
}

/* Ranks take no file from the wire, so each reads the one that its own command line names. */
static void prepare_topology(struct vd_evidence *evidence, const struct vd_sweep *last,
			     const char *given, struct vd_settings *fixes,
			     struct vd_settings *files)
{
	bool as_ranks = evidence->roster && evidence->roster->ranks.known;
	struct vd_error err = { 0 };

	if (given)
		vd_settings_set(fixes, "NCCL_TOPO_FILE", as_ranks ? given : VD_REPAIRED_FILE, NULL);
	if (!vd_same(vd_settings_get(fixes, "NCCL_TOPO_FILE"), VD_REPAIRED_FILE) ||
	    (!vd_repaired_files(evidence, given, &last->nodes, files, &err) && !as_ranks))
		return;
	vd_settings_remove(fixes, "NCCL_TOPO_FILE");
	vd_evidence_skip(evidence, "Trial of a repaired topology file", false,
			 "%s. --topo-file tries one from 'vmdiag topo --emit nccl'",
			 err.kind ? err.message : "a job's ranks take no file from rank 0");
}

static struct vd_sweep *plan_stage(struct vd_evidence *evidence, const struct vd_sweep *last,
				   const struct vd_settings *fixes,
				   const struct vd_settings *applied)
{
	struct vd_sweep *stage = vd_push(&evidence->fix_sweeps);

	vd_sweep_init(stage, REPEATS, (uint64_t)vd_wall_s());
	/* The next stage is what combines the winners. */
	stage->grid = stage->tries_fixes = true;
	vd_settings_update(&stage->applied, applied);
	vd_for_each(size, &last->sizes_bytes)
		*vd_push(&stage->sizes_bytes) = *size;
	vd_for_each(fix, fixes)
		vd_settings_set(&vd_push(&stage->settings)->values, fix->name, fix->value, NULL);
	/* Each of two faults may hide the gain from curing the other. */
	if (!applied->count && fixes->count > 1)
		vd_settings_update(&vd_push(&stage->settings)->values, fixes);
	/* A cure may bring out a fault that the sweep could not see. */
	if (applied->count)
		vd_sweep_add_workarounds(stage, &last->environment);
	return stage;
}

/* Says whether a further stage can follow it. */
static bool run_stage(struct vd_sweeper *sweeper, struct vd_evidence *evidence,
		      struct vd_sweep *stage, struct vd_settings *fixes,
		      struct vd_settings *applied)
{
	struct vd_error err = { 0 };

	if (vd_sweeper_run(sweeper, stage, &err) || stage->end != VD_SWEEP_FINISHED) {
		vd_evidence_skip(evidence, "Trials of the fixes", true, "%s",
				 err.kind ? err.message : vd_sweep_end_text(stage->end));
		return false;
	}

	vd_auto(vd_sweep_table) struct vd_sweep_table *table = vd_sweep_table_new(stage);
	const struct vd_sweep_row *winner = vd_stage_winner(table);

	if (!winner)
		return false;
	vd_settings_update(applied, vd_sweep_row_values(table, winner));
	vd_for_each(value, applied)
		vd_settings_remove(fixes, value->name);
	return true;
}

void vd_check_fixes(struct vd_sweeper *sweeper, struct vd_evidence *evidence,
		    const struct vd_sweep *last, const char *topo_file)
{
	vd_autosettings struct vd_settings fixes = { 0 }, applied = { 0 }, files = { 0 };

	list_fixes(evidence, &last->environment, &fixes);
	prepare_topology(evidence, last, topo_file, &fixes, &files);
	if (!fixes.count)
		return;
	vd_sweeper_lend_files(sweeper, &files);
	for (int done = 0; done < MOST_STAGES; done++) {
		struct vd_sweep *stage = plan_stage(evidence, last, &fixes, &applied);

		if (stage->settings.count == 1) {
			vd_struct_clear(&vd_sweep_type, stage);
			evidence->fix_sweeps.count--;
			break;
		}
		if (!run_stage(sweeper, evidence, stage, &fixes, &applied))
			break;
	}
	vd_sweeper_lend_files(sweeper, NULL);
}
