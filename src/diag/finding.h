/* A finding, as results hold it. */
#ifndef VD_DIAG_FINDING_H
#define VD_DIAG_FINDING_H

#include "base/schema.h"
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
extern const struct vd_type vd_fix_type;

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
	/* Where the evidence shows what it costs: the part of the bandwidth lost, from 0 to 1 ...
	 */
	struct vd_real loss_share;
	struct vd_real loss_gbytes_s; /* ... and the measured loss per node and direction */
	struct vd_strings caused_by; /* the ids of the findings that lead straight to this one */
	struct vd_strings chain; /* the ids of its symptoms, in order */
};
VD_DECLARE(vd_finding)

struct vd_findings VD_ARRAY_OF(struct vd_finding);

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
