/* What `vmdiag rdma` measures: the rounds that were asked for, then those that explain a loss. */
#ifndef VD_RUN_RDMA_INQUIRY_H
#define VD_RUN_RDMA_INQUIRY_H

#include "run/rdma.h"

struct vd_rdma_inquiry {
	struct vd_rdma_choice choice;
	struct vd_rdma_round round; /* its step is set here */
	bool all_sizes; /* powers of two, up to the load's size if it has one */
	bool compare_registrations;
	bool cross_rail;
	bool all_pairs;
	bool no_follow_up;
};

/* Fails only on Ctrl-C, or where nothing can be measured; the rest is in the evidence. */
int vd_rdma_inquire(struct vd_cluster *cluster, const struct vd_rdma_inquiry *inquiry,
		    struct vd_evidence *evidence, const struct vd_progress *progress,
		    struct vd_error *err);

#endif
