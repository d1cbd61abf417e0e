/*
 * What came of trying the findings' fixes with NCCL. Each of the evidence's fix sweeps is a stage:
 * it tries the fixes that are left, on top of those that the stages before it kept.
 */
#ifndef VD_DIAG_VIEWS_TRIALS_H
#define VD_DIAG_VIEWS_TRIALS_H

#include "diag/finding.h"
#include "diag/views/sweep.h"

/* NCCL_TOPO_FILE in a trial whose ranks get the file from the leader, and so have no path for it.
 */
#define VD_REPAIRED_FILE "repaired.xml"

struct vd_fix_trial {
	char *setting; /* its label */
	const struct vd_settings *values;
	enum vd_trial_result result;
	char *text; /* "proven: 20 to 65 GB/s" */
	struct vd_real before_gbytes_s; /* bus bandwidth; unknown if NCCL failed without it */
	struct vd_real after_gbytes_s;
	struct vd_real network_gbytes_s; /* with it, through each node's NICs */
	char *hides; /* of a workaround, the id of the fault */
	bool did_harm; /* NCCL was slower with it, or failed only with it */
	bool kept; /* it is among the settings that were proven together */
};

struct vd_trials_view {
	VD_ARRAY(struct vd_fix_trial) trials;
	struct vd_settings proven_settings; /* a workaround's source is the id that it hides */
	char *proven_gain; /* of those together: "20 to 76 GB/s" */
	struct vd_strings uncovered; /* ids of faults whose workaround gained only after a cure */
	const char *repaired_file; /* the path of the topology file that was tried; may be NULL */
	struct vd_strings left_for_host; /* ids; filled once the findings are ranked */
	const struct vd_sweep *first; /* whose baseline is the user's own environment */
	VD_ARRAY(struct vd_sweep_table) stages;
};
VD_DECLARE(vd_trials_view)

struct vd_trials_view *vd_trials_view_new(const struct vd_evidence *evidence,
					  const struct vd_sweep_view *sweeps) VD_NONNULL_RESULT;

/* The row that a stage keeps: its best cure, or else its best workaround. NULL if none won. */
const struct vd_sweep_row *vd_stage_winner(const struct vd_sweep_table *stage);

#endif
