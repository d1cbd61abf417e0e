/* A simulated fleet, on which the real search runs and the real rules judge. */
#ifndef VD_TESTS_SUPPORT_FLEET_H
#define VD_TESTS_SUPPORT_FLEET_H

#include "base/stats.h"
#include "diag/result.h"

#define FLEET_MAX_NODES 512
#define FLEET_MAX_RAILS 8
#define FLEET_PORT_GBPS 400
/* What a good pair reaches. */
#define FLEET_GBPS 385

/* Zeroed, every node is good. Node N is called nN+1, in three digits, and rail R mlx5_R. */
struct fleet {
	size_t node_count, rail_count;
	double noise; /* the standard deviation of each flow, as a share */
	double unsteadiness; /* how far its intervals swing about it, as a share */
	struct vd_rng rng;
	bool all_pairs, one_way, unrated;
	/* Shares of the rate that are lost. */
	double loss[FLEET_MAX_NODES][FLEET_MAX_RAILS][VD_WAY_COUNT];
	unsigned group[FLEET_MAX_NODES];
	double loss_between_groups;
	double ring_loss, ring_flows_hit;
	size_t rings_slow_from;
	bool rings_recover; /* when they are measured again */
	double chance_of_disturbance; /* for each pair in each round: it loses half */
	unsigned dies_after_round[FLEET_MAX_NODES];

	struct vd_evidence *evidence;
	struct vd_result *result;
};

struct fleet *fleet_new(size_t node_count, size_t rail_count) VD_NONNULL_RESULT;
void fleet_free(struct fleet *fleet);
VD_AUTO(fleet)

/* Slows a node in the directions given, on one rail or, with -1, on all. */
void fleet_slow(struct fleet *fleet, size_t node, int rail, enum vd_direction direction,
		double loss);
const struct vd_result *fleet_search(struct fleet *fleet) VD_NONNULL_RESULT;

#endif
