#include "topo/predict.h"

#include "topo/graph.h"

const char *const vd_path_type_names[] = {
	"LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS", "DIS", NULL,
};

static const struct vd_field path_fields[] = {
	VD_FIELD(struct vd_topo_path, nic),
	VD_ENUM(struct vd_topo_path, type, vd_path_type_names),
	VD_FIELD(struct vd_topo_path, bw),
	VD_FIELD(struct vd_topo_path, gdr_read),
	VD_FIELD(struct vd_topo_path, gdr_write),
	{ 0 },
};
static const struct vd_type path_type = VD_TYPE(struct vd_topo_path, path_fields, .key = "nic");

static const struct vd_field gpu_fields[] = {
	VD_FIELD(struct vd_topo_gpu_plan, busid),
	VD_FIELD(struct vd_topo_gpu_plan, nic),
	VD_FIELD(struct vd_topo_gpu_plan, local_nics, .always = true),
	VD_KEYED(struct vd_topo_gpu_plan, paths, path_type, .always = true),
	{ 0 },
};
static const struct vd_type gpu_type = VD_TYPE(struct vd_topo_gpu_plan, gpu_fields);

static const struct vd_field ring_fields[] = {
	VD_FIELD(struct vd_topo_ring, channels),
	VD_FIELD(struct vd_topo_ring, bw),
	VD_FIELD(struct vd_topo_ring, total),
	VD_FIELD(struct vd_topo_ring, nics, .always = true),
	VD_ENUM(struct vd_topo_ring, type_intra, vd_path_type_names),
	VD_ENUM(struct vd_topo_ring, type_inter, vd_path_type_names),
	{ 0 },
};
const struct vd_type vd_topo_ring_type = VD_TYPE(struct vd_topo_ring, ring_fields);

static const struct vd_field prediction_fields[] = {
	VD_LIST(struct vd_topo_prediction, gpus, gpu_type, .always = true),
	VD_POINTER(struct vd_topo_prediction, ring, vd_topo_ring_type),
	VD_FIELD(struct vd_topo_prediction, assumptions),
	{ 0 },
};
const struct vd_type vd_topo_prediction_type = VD_TYPE(struct vd_topo_prediction, prediction_fields);

enum vd_path_type vd_topo_level(const char *value, enum vd_path_type fallback)
{
	static const enum vd_path_type numbered[] = { VD_PATH_LOC, VD_PATH_PIX, VD_PATH_PXB,
						      VD_PATH_PHB, VD_PATH_SYS };

	for (enum vd_path_type type = VD_PATH_LOC; type <= VD_PATH_SYS; type++)
		if (vd_same(value, vd_path_type_names[type]))
			return type;
	if (!value || *value < '0' || *value > '9')
		return fallback;
	return numbered[VD_MIN(strtoul(value, NULL, 10), VD_COUNT(numbered) - 1)];
}

bool vd_topo_hca_allows(const char *value, const char *name, int port)
{
	vd_autostrings struct vd_strings entries = { 0 };
	bool excludes = vd_starts(value, "^"), exact;

	if (!value)
		return true;
	exact = value[excludes] == '=';
	vd_strings_split(&entries, value + excludes + exact, ",");
	vd_for_each(entry, &entries) {
		char *colon = strchr(*entry, ':');

		if (colon)
			*colon = '\0';
		if ((exact ? vd_same(name, *entry) : vd_starts(name, *entry)) &&
		    (!colon || strtol(colon + 1, NULL, 10) == port))
			return !excludes;
	}
	return excludes || !entries.count;
}

void vd_topo_rings_clear(struct vd_topo_rings *rings)
{
	vd_map_clear(&rings->positions);
	vd_list_clear(&vd_topo_ring_type, &rings->found);
}

/* Everything that the search reads, so that equal keys give equal rings. */
static char *search_key(const struct vd_graph *graph)
{
	struct vd_buffer key = { 0 };
	int ends = graph->gpus + graph->nets;
	uint64_t hash = 0;

	vd_buffer_addf(&key, "%d %d", graph->cross_nic, graph->amd);
	for (int end = 0; end < ends; end++) {
		const struct vd_topo_node *node = vd_graph_end(graph, end);

		vd_buffer_addf(&key, " %s:%d:%d:%d", end < graph->gpus ? "" : vd_topo_label(node),
			       (int)node->sm.value, (int)node->dev.value, vd_graph_port_of(graph, end));
		for (int to = 0; to < ends; to++)
			hash = hash * 1000003 + vd_graph_route(graph, end, to)->type;
	}
	vd_for_each(link, &graph->links)
		hash = (hash * 1000003 + (uint64_t)link->bw) * 1000003 +
		       (uint64_t)(link->to * 2 + vd_graph_is_intel(graph, link->to));
	vd_for_each(step, &graph->steps)
		hash = hash * 1000003 + (uint64_t)*step;
	vd_buffer_addf(&key, " %llx", (unsigned long long)hash);
	return vd_buffer_take(&key);
}

static struct vd_topo_ring *find_ring(const struct vd_graph *graph, struct vd_topo_rings *rings)
{
	vd_autofree char *key = NULL;
	struct vd_topo_ring *ring;
	size_t position;

	if (!graph->gpus || !graph->nets)
		return NULL;
	if (!rings) {
		ring = vd_new(struct vd_topo_ring);
		vd_graph_search_rings(graph, ring);
		return ring;
	}
	key = search_key(graph);
	if (!vd_map_get(&rings->positions, key, &position)) {
		position = rings->found.count;
		vd_map_put(&rings->positions, key, position);
		vd_graph_search_rings(graph, vd_push(&rings->found));
	}
	return vd_struct_clone(&vd_topo_ring_type, &rings->found.at[position]);
}

static void plan_gpu(const struct vd_graph *graph, int gpu, struct vd_topo_gpu_plan *plan)
{
	int chosen = vd_graph_net_for(graph, gpu, 0);

	plan->gpu = graph->ends.at[gpu];
	plan->busid = vd_copy(vd_topo_label(vd_graph_end(graph, gpu)));
	if (chosen != VD_TOPO_NONE)
		plan->nic = vd_copy(vd_topo_label(vd_graph_end(graph, chosen)));
	vd_for_each(net, &graph->local[gpu])
		vd_strings_add(&plan->local_nics, vd_topo_label(vd_graph_end(graph, *net)));
	for (int net = graph->gpus; net < graph->gpus + graph->nets; net++) {
		const struct vd_route *route = vd_graph_route(graph, gpu, net);

		*vd_push(&plan->paths) = (struct vd_topo_path){
			.nic = vd_copy(vd_topo_label(vd_graph_end(graph, net))),
			.net = graph->ends.at[net],
			.type = route->type,
			.bw = (double)route->bw / VD_GRAPH_UNITS,
			.gdr_read = vd_bool(vd_graph_gdr(graph, gpu, net, true)),
			.gdr_write = vd_bool(vd_graph_gdr(graph, gpu, net, false)),
		};
	}
}

struct vd_topo_prediction *vd_topo_predict(const struct vd_topo_tree *model,
					   const struct vd_settings *env,
					   struct vd_topo_rings *rings)
{
	vd_auto(vd_graph) struct vd_graph *graph = vd_graph_new(model, env);
	struct vd_topo_prediction *prediction = vd_new(struct vd_topo_prediction);

	vd_graph_find_routes(graph, env);
	for (int gpu = 0; gpu < graph->gpus; gpu++)
		plan_gpu(graph, gpu, vd_push(&prediction->gpus));
	prediction->ring = find_ring(graph, rings);
	vd_for_each(assumption, &model->assumptions)
		vd_strings_add(&prediction->assumptions, *assumption);
	return prediction;
}

double vd_topo_predict_total(const struct vd_topo_tree *model, const struct vd_settings *env,
			     struct vd_topo_rings *rings)
{
	vd_auto(vd_graph) struct vd_graph *graph = vd_graph_new(model, env);
	vd_auto(vd_topo_ring) struct vd_topo_ring *ring = NULL;

	vd_graph_find_routes(graph, env);
	ring = find_ring(graph, rings);
	return ring ? ring->total : 0;
}

const struct vd_topo_path *vd_topo_path_to(const struct vd_topo_gpu_plan *gpu, const char *nic)
{
	return nic ? vd_list_find(&path_type, &gpu->paths, nic) : NULL;
}
