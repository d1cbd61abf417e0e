/* Short rounds that each change one condition of a slow run, so that the rules can name a cause. */
#ifndef VD_RUN_RDMA_FOLLOW_H
#define VD_RUN_RDMA_FOLLOW_H

#include "run/rdma.h"

/*
 * `round` is what made the evidence's run at `first_run`. A run at its ceiling gets no follow-up.
 * Fails only on Ctrl-C.
 */
int vd_rdma_follow_up(const struct vd_cluster *cluster, struct vd_rdma_session *session,
		      const struct vd_rdma_round *round, const struct vd_evidence *evidence,
		      size_t first_run, struct vd_error *err);

#endif
