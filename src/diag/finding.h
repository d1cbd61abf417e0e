/* A finding, as results hold it. */
#ifndef VD_DIAG_FINDING_H
#define VD_DIAG_FINDING_H

#include "base/schema.h"
#include "base/units.h"
#include "diag/causes.h"

enum vd_certainty {
	VD_SUSPECTED = 1,
	VD_OBSERVED,
	VD_MEASURED
};
extern const char *const vd_certainty_names[];

/* Who can make a change. A tenant can do the last two, and must ask for the others. */
enum vd_where {
	VD_AT_HOST = 1,
	VD_AT_SWITCH,
	VD_AT_GUEST,
	VD_AT_JOB
};
extern const char *const vd_where_names[];

struct vd_fix {
	enum vd_where where;
	char *text;
	char *command;
	char *undo;
	char *persist; /* how to make it survive a reboot */
	bool workaround; /* it hides the fault and does not cure it */
};
VD_DECLARE(vd_fix)

/* One advice may have a fix for each of several ports, which differ in their commands. */
bool vd_fix_same_advice(const struct vd_fix *a, const struct vd_fix *b);

/* What came of trying a fix with NCCL, from the worst news for the fix to the best. */
enum vd_trial_result {
	VD_TRIAL_NO_GAIN = 1,
	VD_TRIAL_OPEN,
	VD_TRIAL_PROVEN
};
extern const char *const vd_trial_result_names[];

struct vd_finding {
	enum vd_cause_id cause;
	char *id;
	enum vd_severity severity;
	enum vd_certainty certainty;
	struct vd_strings subjects;
	struct vd_strings nodes; /* the machines that have it */
	struct vd_strings nics; /* RDMA devices whose traffic it slows; none means any */
	char *summary;
	struct vd_strings evidence;
	VD_ARRAY(struct vd_fix) fix;
	struct vd_real loss_share; /* of the bandwidth, from 0 to 1, where the evidence shows it */
	struct vd_real loss_gbytes_s; /* as measured, per node and direction */
	struct vd_real regained_gbytes_s; /* the rate that a trial of its workaround reached */
	bool charged_beyond_trial; /* the budget charges it more than that won back */
	enum vd_trial_result trial_result;
	char *trial; /* "NCCL_IB_TC=106: proven: 20 to 65 GB/s" */
	struct vd_strings caused_by; /* the ids of the findings that lead straight to this one */
	struct vd_strings chain; /* the ids of its symptoms, in order */
	struct vd_strings uncovers; /* ids of faults that NCCL met only once this one was cured */
	bool since_baseline; /* its rule saw the change itself */
	bool ignored; /* --ignore made a note of a warning or an error */
};
VD_DECLARE(vd_finding)

struct vd_findings VD_ARRAY_OF(struct vd_finding);

/*
 * Adds to a finding's subjects, nodes or NICs in constant time, unless text is NULL or listed. A
 * long list keeps its repeats until they are dropped, which is done after each rule.
 */
void vd_finding_add(struct vd_strings *list, const char *text);
void vd_finding_drop_repeats(struct vd_finding *finding);
void vd_finding_keep_larger_losses(struct vd_finding *into, const struct vd_finding *other);
struct vd_evidence;
/* False only where the finding is known to be of other nodes. `node` may be NULL. */
bool vd_finding_may_be_on(const struct vd_evidence *evidence, const struct vd_finding *finding,
			  const char *node);
/* Whether a measurement isolates its cost, or a trial won it back. */
bool vd_finding_cost_is_proven(const struct vd_finding *finding);
/* "16.4" if so, else "up to 16.4". */
struct vd_short_text vd_finding_cost_text(const struct vd_finding *finding);
/* Adds a line of evidence, once: the file and line, the register or the counter, and its value. */
void vd_cite(struct vd_finding *finding, const char *format, ...) VD_PRINTF(2, 3);

struct vd_advice {
	enum vd_where where;
	const char *text, *command, *undo, *persist;
	bool workaround;
};

/* vd_fix(f, VD_AT_HOST, "what it does", .command = c, .undo = u) adds a copy, once. */
#define vd_fix(finding, at, what, ...) \
	vd_finding_advise(finding,     \
			  &(struct vd_advice){ .where = (at), .text = (what), __VA_ARGS__ })
void vd_finding_advise(struct vd_finding *finding, const struct vd_advice *advice);

#endif
