/* The nodes of a run side by side: who answered, who is slow, and who differs from the rest. */
#ifndef VD_DIAG_VIEWS_FLEET_H
#define VD_DIAG_VIEWS_FLEET_H

#include "diag/views/fleet_differences.h"
#include "diag/views/fleet_search.h"

enum vd_node_outcome {
	VD_OUTCOME_NONE,
	VD_OUTCOME_PASSED,
	VD_OUTCOME_FAILED,
	VD_OUTCOME_UNTESTED
};

struct vd_node_row {
	char *name;
	bool answered; /* to the end */
	enum vd_agent_fault fault;
	enum vd_node_outcome outcome; /* of a search, where there was one */
	char *reason;
	bool undecided; /* untested though it was slow; not written */
};

enum vd_direction {
	VD_SENDS = 1 << VD_SENDING,
	VD_RECEIVES = 1 << VD_RECEIVING,
	VD_BOTH_WAYS = 3
};

/* A NIC that was slow with every partner, of which two or more were proven good. */
struct vd_culprit {
	char *node;
	char *nic;
	unsigned rail;
	enum vd_direction direction;
	bool whole_node; /* all its NICs are slow in that direction */
	double best_gbps, usual_gbps;
	struct vd_strings partners;
};

struct vd_rail_row {
	unsigned rail;
	char *nic; /* its name on the first node that has it */
	double usual_gbps;
	struct vd_real ceiling_gbps;
};

struct vd_search_view {
	unsigned pair_rounds;
	char *passed, *failed, *untested; /* host lists, as Slurm takes them */
	VD_ARRAY(struct vd_rail_row) rails;
	VD_ARRAY(struct vd_culprit) culprits;
	struct vd_strings groups; /* two host lists, where the fabric between them is slow */
	VD_ARRAY(struct vd_ring_step) rings;
};

struct vd_fleet_view {
	VD_ARRAY(struct vd_node_row) nodes;
	char *launcher;
	struct vd_bool rehearsal;
	struct vd_search_view *search;
	struct vd_differences differences;

	/* Not written. All three are 0 without a search. */
	size_t passed_count, failed_count, untested_count;
	struct vd_fabric_facts {
		size_t pairs, slow_pairs;
		double slow_share;
		bool slow;
	} fabric;
};
VD_DECLARE(vd_fleet_view)

struct vd_views;

/* Never NULL. Of `earlier`, only the views above this one in struct vd_views exist yet. */
struct vd_fleet_view *vd_fleet_view_new(const struct vd_evidence *evidence,
					const struct vd_views *earlier);

/* Whether the search pinned a fault on one end of a flow, which clears the other end. */
bool vd_fleet_explains(const struct vd_fleet_view *view, const struct vd_flow *flow);
/* "sending", "receiving" or "both ways". */
const char *vd_direction_text(enum vd_direction direction);

#endif
