/* One depth-first attempt to fit as many rings as possible at one speed, within given limits. */
#ifndef VD_TOPO_RING_ATTEMPT_H
#define VD_TOPO_RING_ATTEMPT_H

#include "topo/graph.h"

#define VD_MAX_RINGS 32

enum vd_ring_exit {
	VD_EXIT_SAME_NIC,
	VD_EXIT_ANY_NIC,
	VD_EXIT_SWAPPED
};

struct vd_ring_limits {
	int64_t speed;
	enum vd_path_type intra, inter;
	enum vd_ring_exit exit;
	bool same_order;
};

struct vd_ring_result {
	struct vd_ring_limits limits;
	int rings;
	int entries[VD_MAX_RINGS], exits[VD_MAX_RINGS];
};

/* A bound that no attempt can beat. `ports` holds vd_graph_port_of() for each net. */
int vd_rings_at_most(const struct vd_graph *graph, struct vd_ring_limits limits, const int *ports);

struct vd_ring_finder *vd_ring_finder_new(const struct vd_graph *graph) VD_NONNULL_RESULT;
void vd_ring_finder_free(struct vd_ring_finder *finder);
VD_AUTO(vd_ring_finder)

/*
 * Looks for at least `wanted` rings, and replaces `best` if it finds them. Gives the steps taken.
 * `work` grows by the routes tried, which is what the time depends on.
 */
int vd_ring_attempt(struct vd_ring_finder *finder, struct vd_ring_limits limits, int wanted,
		    struct vd_ring_result *best, int64_t *work);

#endif
