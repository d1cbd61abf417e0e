/* The search for the slow node among many: rounds of disjoint pairs, then growing rings. */
#ifndef VD_RUN_CULPRIT_H
#define VD_RUN_CULPRIT_H

#include "run/rdma.h"

/*
 * Adds a run for each round to the evidence that the session fills; the fleet's rules read them.
 * `model` gives the load and the NICs. With its one_way, each pair runs one way and then the other,
 * and there are no rings.
 */
int vd_culprit_search(const struct vd_cluster *cluster, struct vd_rdma_session *session,
		      const struct vd_rdma_round *model, bool all_pairs,
		      const struct vd_evidence *evidence, struct vd_error *err);

/* The same over any means of measuring, which must add each round's run to the evidence. */
struct vd_culprit_ground {
	struct vd_strings nodes;
	const struct vd_evidence *evidence;
	bool (*can_take_part)(size_t node, void *data);
	int (*measure)(const struct vd_rdma_round *round, void *data, struct vd_error *err);
	void *data;
};

int vd_culprit_rounds(const struct vd_culprit_ground *ground, const struct vd_rdma_round *model,
		      bool all_pairs, struct vd_error *err);

#endif
