/* The search for the slow node among many: rounds of disjoint pairs, then growing rings. */
#ifndef VD_RUN_CULPRIT_H
#define VD_RUN_CULPRIT_H

#include "run/rdma.h"

/*
 * Adds a run for each round to the evidence that the session fills; the fleet's rules read them.
 * `model` gives the load and the NICs. Pairs always run both ways, since each direction is judged.
 */
int vd_culprit_search(const struct vd_cluster *cluster, struct vd_rdma_session *session,
		      const struct vd_rdma_round *model, bool all_pairs,
		      const struct vd_evidence *evidence, struct vd_error *err);

#endif
