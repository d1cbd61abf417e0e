/* Whether a GPU's BAR1 holds its memory. */
#include "base/units.h"
#include "diag/rules.h"
#include "diag/rules/shared/gpus.h"
#include "diag/rules/shared/pcie.h"
#include "model/gpu.h"
#include "pci/identity.h"

/* BARs are powers of two, so a whole one is at least half of the largest size offered. */
#define FAR_BELOW 4
/* The size that a GPU falls back to when it may not have more. */
#define LEGACY_BAR_BYTES (256 * (int64_t)VD_MIB)
/* A BAR1 of this size is over a quarter of the memory of most GPUs. */
#define AMPLE_BAR_BYTES (16 * (int64_t)VD_GIB)

static void advise_larger_bar(struct vd_finding *finding, const struct vd_host *host)
{
	vd_fix(finding, VD_AT_HOST,
	       host->role == VD_ROLE_BARE_METAL || host->role == VD_ROLE_HYPERVISOR ?
		       "Turn on Above 4G Decoding and Resizable BAR in the BIOS. A workstation or "
		       "display GPU may also need its compute mode." :
		       "Turn on Above 4G Decoding and Resizable BAR in the host's BIOS. Give a VM "
		       "a 64-bit MMIO window that holds all of its GPUs' BARs (for OVMF, the "
		       "fw_cfg value opt/ovmf/X-PciMmio64Mb).");
}

static void report_unassigned(const struct vd_host *host, const struct vd_gpu *gpu,
			      const struct vd_bar1 *bar1, struct vd_verdict *v)
{
	struct vd_finding *finding =
		vd_found_as(v, VD_ERROR, VD_OBSERVED, gpu->name,
			    "The GPU's BAR1 has no address, so neither its driver nor a NIC can "
			    "reach its memory.");

	if (bar1->region)
		vd_cite(finding, "%s: region %lld is unassigned", gpu->name,
			(long long)bar1->region->index.value);
	if (gpu->info && gpu->info->bar_unassigned)
		vd_cite(finding, "%s", gpu->info->bar_unassigned);
	advise_larger_bar(finding, host);
}

/* A display card has no use for more in a machine without an RDMA NIC. */
static bool is_small_by_design(const struct vd_host *host, const struct vd_gpu *gpu,
			       const struct vd_bar1 *bar1)
{
	const struct vd_pci_node *node = gpu->place.node;

	return bar1->fixed || (node && node->f->class_id.value == VD_CLASS_VGA &&
			       !vd_nearest_rail(host, gpu, &host->nics));
}

static void report_small(const struct vd_host *host, const struct vd_gpu *gpu,
			 const struct vd_bar1 *bar1, struct vd_verdict *v)
{
	bool by_design = is_small_by_design(host, gpu, bar1);
	bool of_more = bar1->whole_bytes > bar1->size_bytes;
	struct vd_finding *finding =
		vd_found_as(v, by_design ? VD_NOTE : VD_WARNING, VD_OBSERVED, gpu->name,
			    "The GPU's BAR1 is far smaller than its memory. A NIC reaches only "
			    "what fits in it, so registering large buffers fails.%s",
			    by_design ? " That is usual for this model." : "");
	vd_autofree char *region =
		bar1->region ? vd_format(" (region %lld)", (long long)bar1->region->index.value) :
			       NULL;

	vd_cite(finding, "%s: BAR1%s is %s%s%s", gpu->name, vd_or(region, ""),
		vd_size_text((uint64_t)bar1->size_bytes).text, of_more ? ", of " : "",
		of_more ? vd_size_text((uint64_t)bar1->whole_bytes).text : "");
	if (!by_design)
		advise_larger_bar(finding, host);
}

/* Gives false if nothing shows its size. */
static bool judge_bar1(const struct vd_host *host, const struct vd_gpu *gpu, struct vd_verdict *v)
{
	struct vd_bar1 bar1 = vd_gpu_bar1(gpu);

	if (bar1.unassigned)
		report_unassigned(host, gpu, &bar1, v);
	else if (bar1.size_bytes <= 0)
		return false;
	else if (bar1.size_bytes <= VD_MAX(LEGACY_BAR_BYTES, bar1.whole_bytes / FAR_BELOW))
		report_small(host, gpu, &bar1, v);
	else if (!bar1.whole_bytes && bar1.size_bytes < AMPLE_BAR_BYTES)
		vd_not_checked(v,
			       "a GPU's BAR1 has %s, but the size of its memory is not shown; "
			       "add the output of `nvidia-smi -q`",
			       vd_size_text((uint64_t)bar1.size_bytes).text);
	return true;
}

static bool check_bar1(const struct vd_host *host, struct vd_verdict *v)
{
	const struct vd_machine *m = host->machine;
	const struct vd_pci_survey *survey = m->pci || !m->gpu ? vd_pcie_survey(m, v) : NULL;
	bool judged = false, lacking = false;

	vd_for_each(gpu, &host->gpus) {
		if (judge_bar1(host, gpu, v))
			judged = true;
		else
			lacking |= gpu->place.node || gpu->info;
	}
	if (m->gpu && m->gpu->cut_short)
		vd_not_checked(v, "%s", m->gpu->cut_short);
	else if (lacking && (judged || survey))
		vd_not_checked(v, "the input does not show the size of a GPU's BAR1; give the "
				  "output of `lspci -vv` or `nvidia-smi -q`");
	return judged ||
	       vd_no_evidence(v, "%s", survey ? "no GPU was found" : vd_gpu_why_unknown(m));
}

const struct vd_cause vd_bar1_causes[] = {
	{
		.cause = VD_BAR1_SMALL,
		.id = "bar1-small",
		.severity = VD_WARNING,
		.usual_loss = 0.3,
		.most_loss = 0.75,
		.steps = VD_GPU_STEPS,
		.leads_to = { VD_GDR_UNAVAILABLE },
		.traits = VD_BREAKS_NODE,
		.title = "the GPU's BAR1 is much smaller than its memory",
		.meaning = "A NIC reaches GPU memory only through BAR1, so registering more than "
			   "fits in it fails.",
		.look_alike = "The 256 MiB of a T4, which is all it has.",
		.confirm = "Compare 'BAR1 Memory Usage' with 'FB Memory Usage' in nvidia-smi -q.",
		.fix = "On the host, enable above-4G decoding and resizable BAR, and give a guest "
		       "a larger 64-bit MMIO window.",
		.needs = "needs lspci -vvv or nvidia-smi -q",
		.rules = VD_RULES({ VD_RULES_PCIE | VD_RULES_GPU, .host = check_bar1 }),
	},
	{ 0 },
};
