#include "run/gpu.h"

#include "gpu/nvml.h"

/* Eight GPUs on Gen3, with every pair on PCIe, take under two minutes at the default size. */
#define COPIES_TIMEOUT_MS 300000
#define DCGM_MARGIN_S 30

/* One request to a new worker on each live node, and what to do with each worker afterwards. */
struct errand {
	const char *verb;
	json_t *request;
	int timeout_ms;
	void (*take)(struct vd_worker *worker, struct vd_machine *machine,
		     struct vd_evidence *evidence, bool asked);
	bool asked;
};

/* Workers would only queue up behind a driver that has hung. */
static bool is_worth_asking(const struct vd_machine *machine)
{
	return !machine || !machine->gpu || machine->gpu->nvml != VD_NVML_HUNG;
}

static int run_errand(struct vd_cluster *cluster, struct vd_evidence *evidence,
		      struct errand errand, struct vd_error *err)
{
	size_t count = vd_cluster_size(cluster);
	vd_autofree struct vd_worker **workers = vd_alloc(count, sizeof(struct vd_worker *));
	vd_autojson *request = errand.request;

	for (size_t node = 0; node < count; node++) {
		const char *name = vd_cluster_name(cluster, node);

		if (!vd_cluster_alive(cluster, node) ||
		    !is_worth_asking(vd_machine_find(evidence, name)))
			continue;
		workers[node] = vd_worker_new(cluster, node, NULL);
		vd_worker_send(workers[node], errand.verb, json_incref(request), errand.timeout_ms);
	}

	int status = vd_cluster_wait(cluster, err);

	for (size_t node = 0; node < count; node++) {
		if (!workers[node])
			continue;
		if (!status)
			errand.take(workers[node],
				    vd_machine_get(evidence, vd_cluster_name(cluster, node)),
				    evidence, errand.asked);
		vd_worker_free(workers[node]);
	}
	return status;
}

static void *reply_as(const struct vd_type *type, struct vd_worker *worker, struct vd_error *err)
{
	vd_autojson *reply = vd_worker_reply(worker, err);

	return reply ? vd_struct_parse(type, reply, err) : NULL;
}

void vd_gpu_ask_nvml(struct vd_worker *worker, int timeout_ms)
{
	vd_worker_send(worker, "gpu.nvml", json_object(), timeout_ms);
}

void vd_gpu_take_nvml(struct vd_worker *worker, struct vd_gpu_facts *facts)
{
	struct vd_error err = { 0 };
	vd_auto(vd_gpu_facts) struct vd_gpu_facts *fresh =
		reply_as(&vd_gpu_facts_type, worker, &err);

	/* A node that went silent, or a Ctrl-C, says nothing about its driver. */
	if (!fresh && err.kind != VD_ERR_TIMEOUT && err.kind != VD_ERR_CRASH)
		err.kind = VD_ERR_MISSING;
	if (!fresh) {
		vd_error_prefix(&err, "NVML");
		vd_nvml_note_failure(facts, &err);
		return;
	}
	/* What NVML says now goes before what it said earlier. */
	vd_set(&facts->nvml_error, NULL);
	vd_for_each(gpu, &facts->gpus)
		vd_list_clear(&vd_gpu_process_type, &gpu->processes);
	vd_struct_merge(&vd_gpu_facts_type, fresh, facts);

	struct vd_gpu_facts stale = *facts;

	*facts = *fresh;
	*fresh = stale;
}

static void take_nvml(struct vd_worker *worker, struct vd_machine *machine,
		      struct vd_evidence *evidence, bool asked)
{
	(void)evidence;
	(void)asked;
	vd_gpu_take_nvml(worker, vd_ensure(machine->gpu));
}

int vd_gpu_add_nvml(struct vd_cluster *cluster, struct vd_evidence *evidence, int timeout_ms,
		    struct vd_error *err)
{
	return run_errand(cluster, evidence,
			  (struct errand){ "gpu.nvml", json_object(), timeout_ms, take_nvml }, err);
}

static void skip(struct vd_evidence *evidence, const struct vd_machine *machine, const char *what,
		 bool asked, const char *reason)
{
	vd_autofree char *step = evidence->machines.count > 1 ?
					 vd_format("%s on %s", what, machine->name) :
					 vd_copy(what);

	vd_evidence_skip(evidence, step, asked, "%s", reason);
}

static void take_copies(struct vd_worker *worker, struct vd_machine *machine,
			struct vd_evidence *evidence, bool asked)
{
	struct vd_error err = { 0 };

	vd_gpu_copies_free(machine->gpu_copies);
	machine->gpu_copies = reply_as(&vd_gpu_copies_type, worker, &err);
	if (!machine->gpu_copies) {
		skip(evidence, machine, "GPU copies", asked, err.message);
		return;
	}
	vd_for_each(gpu, &machine->gpu_copies->gpus) {
		vd_autofree char *what = vd_format("copies of GPU %s", vd_or(gpu->busid, "?"));

		if (gpu->error)
			skip(evidence, machine, what, asked, gpu->error);
	}
	vd_for_each(pair, &machine->gpu_copies->peers) {
		if (pair->error)
			skip(evidence, machine, "copies between GPUs", asked, pair->error);
	}
}

static void take_dcgm(struct vd_worker *worker, struct vd_machine *machine,
		      struct vd_evidence *evidence, bool asked)
{
	struct vd_gpu_facts *facts = vd_ensure(machine->gpu);
	struct vd_error err = { 0 };

	vd_dcgm_result_free(facts->dcgm);
	facts->dcgm = reply_as(&vd_dcgm_result_type, worker, &err);
	if (!facts->dcgm || facts->dcgm->error)
		skip(evidence, machine, "dcgmi diag", asked,
		     facts->dcgm ? facts->dcgm->error : err.message);
}

int vd_gpu_measure(struct vd_cluster *cluster, struct vd_evidence *evidence,
		   const struct vd_gpu_plan *plan, const struct vd_progress *progress,
		   struct vd_error *err)
{
	struct vd_gpu_copy_options options = plan->copies;
	int level = (int)plan->dcgm_level;

	if (!options.size_bytes)
		options.size_bytes = VD_GPU_COPY_BYTES;
	vd_for_each(machine, &evidence->machines) {
		if (!is_worth_asking(machine))
			skip(evidence, machine, "GPU copies", plan->asked,
			     "the driver does not answer");
	}

	struct errand copies = { "gpu.copies",
				 vd_struct_to_json(&vd_gpu_copy_options_type, &options),
				 COPIES_TIMEOUT_MS *
					 (int)VD_MAX(1, options.size_bytes / VD_GPU_COPY_BYTES),
				 take_copies, plan->asked };

	vd_progress(progress, "Timing GPU copies");
	if (run_errand(cluster, evidence, copies, err))
		return -1;
	if (!level)
		return 0;

	struct errand dcgm = { "gpu.dcgm", json_pack("{si}", "level", level),
			       (vd_dcgm_timeout_s(level) + DCGM_MARGIN_S) * 1000, take_dcgm,
			       plan->asked };

	vd_progress(progress, "Running dcgmi diag -r %d", level);
	return run_errand(cluster, evidence, dcgm, err);
}
