/* RDMA that is slower on GPU memory than on host memory. */
#include "diag/rules.h"
#include "diag/rules/shared/rates.h"
#include "diag/rules/shared/sweeps.h"
#include "diag/rules/shared/twins.h"
#include "diag/views/rdma_failures.h"

/* perftest's own end is the only one that it names. */
static const struct vd_flow_end *gpu_end(const struct vd_rate *rate)
{
	const struct vd_flow *flow = rate->row->flow;

	return (rate->conditions.gpu_source && flow->from.nic) || !flow->to.nic ? &flow->from :
										  &flow->to;
}

static const struct vd_rate *host_twin(const struct vd_rates *rates, const struct vd_rate *rate)
{
	struct vd_conditions host = rate->conditions;

	host.gpu_source = host.gpu_target = false;
	return vd_rates_best(rates, host);
}

/* With GPU memory at both ends either could be slow. A run with it at one end tells which. */
static bool one_end_tells(const struct vd_rates *rates, const struct vd_rate *gpu,
			  const struct vd_rate *host)
{
	for (int source = 0; gpu->conditions.gpu_source && gpu->conditions.gpu_target && source < 2;
	     source++) {
		struct vd_conditions half = gpu->conditions;

		half.gpu_source = source;
		half.gpu_target = !source;

		const struct vd_rate *twin = vd_rates_best(rates, half);

		if (twin && vd_rate_falls(twin, host))
			return true;
	}
	return false;
}

static void report_gpu_memory(struct vd_verdict *v, const struct vd_rate *gpu,
			      const struct vd_rate *host)
{
	const struct vd_conditions *c = &gpu->conditions;
	const struct vd_flow_end *end = gpu_end(gpu);
	struct vd_finding *f;

	if (vd_rate_lacks_own_gpu(gpu)) {
		f = vd_found_as(
			v, VD_NOTE, VD_MEASURED, end->nic,
			"GPU memory is slower than host memory, as is usual with a GPU that is "
			"not the NIC's own.");
		vd_fix(f, VD_AT_JOB, "Measure with every GPU visible, and without --gpu.");
	} else {
		f = vd_found(
			v, VD_MEASURED, end->nic,
			"The NIC moves less with GPU memory than with host memory, so the loss is "
			"on the PCIe path between NIC and GPU, not in the network.");
		if (vd_is_true(end->gpu_guessed))
			vd_fix(f, VD_AT_GUEST,
			       "This guest does not show which GPU is nearest to a NIC, so vmdiag "
			       "guessed by their order. First rule out a far GPU: set "
			       "NCCL_TOPO_FILE, or measure the NIC with each GPU by --gpu.");
		vd_fix(f, VD_AT_HOST,
		       "Check ACS, ATS, relaxed ordering and the read window along that path.",
		       .command = "vmdiag pci");
	}
	vd_concerns_end(f, end);
	/* With GPU memory at both ends, either may be the slow one. */
	if (c->gpu_source && c->gpu_target)
		vd_concerns_end(f, &gpu->row->flow->to);
	vd_cite_fall(f, gpu,
		     !c->gpu_target ? "from GPU memory" :
		     !c->gpu_source ? "into GPU memory" :
				      "with GPU memory",
		     host, "with host memory");
}

static bool check_gpu_memory_slow(struct vd_verdict *v)
{
	vd_auto(vd_rates) struct vd_rates *rates = vd_rates_new(v->views->rdma);
	bool judged = false;

	vd_for_each(gpu, &rates->all) {
		if ((!gpu->conditions.gpu_source && !gpu->conditions.gpu_target) ||
		    !vd_rate_is_best(rates, gpu))
			continue;

		const struct vd_rate *host = host_twin(rates, gpu);
		const struct vd_rate *alone = vd_rates_alone(rates, gpu);

		judged = judged || host || vd_flow_at_ceiling(gpu->row);
		if (!host || !vd_rate_falls(gpu, host) || one_end_tells(rates, gpu, host))
			continue;
		/* Fast alone, it is a shared uplink; at a GPU's own link's limit, it is no loss. */
		if ((alone && !vd_rate_falls(alone, host)) || vd_flow_at_ceiling(gpu->row))
			continue;
		report_gpu_memory(v, gpu, host);
	}
	vd_for_each(survey, &v->views->pci->pcie) {
		if (judged && survey->data_direct)
			vd_not_checked(v,
				       "NCCL reaches these GPUs by Data Direct, and vmdiag rdma "
				       "through the CPU; vmdiag nccl-sweep measures NCCL's path");
	}
	return judged || vd_no_evidence(v, "no NIC was measured with both host and GPU memory; run "
					   "vmdiag rdma --all-nics --cuda");
}

static bool check_gpu_path(struct vd_verdict *v)
{
	vd_for_each(row, &v->views->rdma->failed_flows) {
		if (!vd_failure_is_gpu_path(row))
			continue;

		const struct vd_flow_end *end =
			row->source_memory == VD_MEMORY_GPU ? &row->flow->from : &row->flow->to;
		struct vd_finding *f = vd_found(
			v, VD_MEASURED, end->nic,
			"Nothing moves with GPU memory, on a path that has just carried host "
			"memory: the NIC cannot reach the GPU over PCIe.");

		vd_concerns_end(f, end);
		vd_cite_flow(f, row, "%s", vd_or(row->fault.text, "it failed"));
		f->loss_share = vd_real(1);
		vd_fix(f, VD_AT_HOST,
		       "Check ACS and the IOMMU along the path, and look for DMAR or IO_PAGE_FAULT "
		       "in the kernel's log.",
		       .command = "vmdiag pci");
	}
	return false;
}

const struct vd_cause vd_gpu_memory_causes[] = {
	{
		.cause = VD_GPU_MEMORY_SLOW,
		.id = "gpu-memory-slow",
		.severity = VD_ERROR,
		.usual_loss = 0.3,
		.steps = VD_NO_STEPS,
		.leads_to = { VD_NETWORK_PAUSING_NIC },
		.traits = VD_ONLY_BETWEEN_NODES,
		.title = "RDMA is slower on GPU memory than on host memory",
		.meaning = "The network is fine, and the way between NIC and GPU is not.",
		.look_alike = "A far GPU that was chosen by hand.",
		.confirm = "vmdiag check measures GPU memory as the source and as the target.",
		.fix = "On the host, run vmdiag pci: ACS, ATS, relaxed ordering and the read "
		       "window are the usual causes.",
		.needs = "needs RDMA measurements on host and on GPU memory; run vmdiag check",
		.rules = VD_RULES({ VD_RULES_FLOWS, .whole = check_gpu_path },
				  { VD_RULES_FLOWS, .whole = check_gpu_memory_slow },
				  { VD_RULES_NCCL, .run = vd_check_workaround },
				  { VD_RULES_SWEEP, .whole = vd_check_sweep_gain }),
	},
	{ 0 },
};
