/* Cheap bounds on the number of rings. They spare the search the attempts that cannot win. */
#include "topo/ring_attempt.h"

static bool allows(const struct vd_route *route, enum vd_path_type limit, int64_t speed)
{
	return route->type <= limit && route->bw >= speed;
}

/* By the nets' own bandwidth, and by the links of their cards. */
static int64_t most_entering(const struct vd_graph *graph, struct vd_ring_limits limits,
			     const int *ports)
{
	vd_autofree bool *counted_link =
		vd_alloc(graph->links.count + graph->ends.count, sizeof(bool));
	bool *counted_port = counted_link + graph->links.count;
	int64_t by_port = 0, by_link = 0;

	for (int net = graph->gpus; net < graph->gpus + graph->nets; net++) {
		int gpu = 0, uplink;

		while (gpu < graph->gpus &&
		       !allows(vd_graph_route(graph, net, gpu), limits.inter, limits.speed))
			gpu++;
		if (gpu == graph->gpus)
			continue;
		uplink = graph->steps.at[vd_graph_route(graph, net, gpu)->first_step + 1];
		if (!counted_link[uplink])
			by_link += graph->links.at[uplink].bw / limits.speed;
		if (!counted_port[ports[net]])
			by_port +=
				graph->links.at[graph->first_link[graph->ends.at[ports[net]]]].bw /
				limits.speed;
		counted_link[uplink] = true;
		counted_port[ports[net]] = true;
	}
	return VD_MIN(by_port, by_link);
}

static bool gpus_hang_together(const struct vd_graph *graph, struct vd_ring_limits limits)
{
	vd_autofree int *queue = vd_alloc((size_t)graph->gpus * 2, sizeof(int));
	int *reached = queue + graph->gpus, count = 1;

	reached[0] = true;
	for (int head = 0; head < count; head++) {
		for (int other = 1; other < graph->gpus; other++) {
			if (reached[other] || (!allows(vd_graph_route(graph, queue[head], other),
						       limits.intra, limits.speed) &&
					       !allows(vd_graph_route(graph, other, queue[head]),
						       limits.intra, limits.speed)))
				continue;
			reached[other] = true;
			queue[count++] = other;
		}
	}
	return count == graph->gpus;
}

/* A node of the tree with all that is under it. */
struct branch {
	int gpus;
	int64_t in, out; /* rings that its links to the rest can carry */
};

static int parent_of(const struct vd_graph *graph, int vertex)
{
	return vertex < vd_topo_size(graph->model) ? vd_topo_at(graph->model, vertex)->parent :
						     VD_TOPO_NONE;
}

/* Every ring crosses the edge of a branch that holds some of the GPUs: a closed one, both ways. */
static int64_t most_crossing(const struct vd_graph *graph, struct vd_ring_limits limits)
{
	vd_autofree struct branch *branches = vd_alloc((size_t)graph->vertices, sizeof(*branches));
	int64_t most = VD_MAX_RINGS;

	for (int gpu = 0; gpu < graph->gpus; gpu++)
		for (int at = graph->ends.at[gpu]; at != VD_TOPO_NONE; at = parent_of(graph, at))
			branches[at].gpus++;
	/* Parents come first, so raising the later end finds where the two meet. */
	vd_for_each(link, &graph->links) {
		for (int from = link->from, to = link->to; from != to;) {
			if (from > to) {
				branches[from].out += link->bw / limits.speed;
				from = parent_of(graph, from);
			} else {
				branches[to].in += link->bw / limits.speed;
				to = parent_of(graph, to);
			}
		}
	}
	for (int i = 0; i < graph->vertices; i++) {
		const struct branch *branch = &branches[i];
		bool closed =
			limits.exit == VD_EXIT_SAME_NIC || vd_graph_kind(graph, i) == VD_TOPO_GPU;

		if (branch->gpus && branch->gpus < graph->gpus)
			most = VD_MIN(most, closed ? VD_MIN(branch->in, branch->out) :
						     branch->in + branch->out);
	}
	return most;
}

int vd_rings_at_most(const struct vd_graph *graph, struct vd_ring_limits limits, const int *ports)
{
	int64_t entering, crossing;

	if (!gpus_hang_together(graph, limits))
		return 0;
	entering = most_entering(graph, limits, ports);
	crossing = most_crossing(graph, limits);
	return (int)VD_MIN(entering, crossing);
}
