#include "run/binding.h"

#include "cluster/cluster.h"
#include "run/collect.h"

#define CUDA_TIMEOUT_MS 20000

/* Frameworks and nccl-tests take the GPU of their local rank among those that they see. */
static int find_gpu(struct vd_task *rank, struct vd_error *err)
{
	vd_auto(vd_cluster) struct vd_cluster *here =
		vd_cluster_new(&(struct vd_launch){ 0 }, NULL, err);

	if (!here)
		return -1;

	vd_auto(vd_worker) struct vd_worker *worker = vd_worker_new(here, 0, NULL);

	vd_worker_send(worker, "binding.gpus", NULL, CUDA_TIMEOUT_MS);

	vd_autojson *reply = vd_worker_reply(worker, err);
	const json_t *gpus = json_object_get(reply, "gpus");

	rank->visible_gpus = (unsigned)json_array_size(gpus);
	if (!rank->visible_gpus)
		return -1;
	rank->gpu = vd_copy(
		json_string_value(json_array_get(gpus, rank->local_rank % rank->visible_gpus)));
	return 0;
}

int vd_binding_collect(struct vd_evidence *evidence, struct vd_error *err)
{
	vd_auto(vd_step_ranks) struct vd_step_ranks *step = vd_step_ranks_self();
	struct vd_error why = { .message = "CUDA sees none" };

	if (find_gpu(step->ranks.at, &why))
		step->ranks.at->no_gpu = vd_copy(why.message);

	int first = vd_step_ranks_gather(step, err);

	if (first != 1)
		return first;
	if (step->ranks.count < step->expected)
		vd_evidence_skip(evidence, "binding", true,
				 "only %zu of the node's %u ranks answered", step->ranks.count,
				 step->expected);
	vd_collect_here(evidence, VD_COLLECT_NODE | VD_COLLECT_PCI | VD_COLLECT_PORTS)->step =
		vd_steal(&step);
	return 1;
}
