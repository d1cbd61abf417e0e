/* Which of the findings' fixes a job can try, and what a trial says of its finding. */
#ifndef VD_DIAG_TRIALS_H
#define VD_DIAG_TRIALS_H

#include "diag/views/trials.h"

/*
 * Whether the fix is one variable for the job; if so it is added to `settings`. An empty value
 * unsets. The repaired topology file, which the fix's command would write, has VD_REPAIRED_FILE.
 */
bool vd_fix_setting(const struct vd_fix *fix, struct vd_settings *settings);

/* Before the findings are ranked: a gain is the cause's cost, and none lowers its rank. */
void vd_trials_weigh(const struct vd_trials_view *view, struct vd_findings *findings);
/* After it: lists the faults that the proven settings leave to the owner of host or network. */
void vd_trials_note_left(struct vd_trials_view *view, const struct vd_findings *findings);

#endif
