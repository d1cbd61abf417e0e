/* Everything that must hold for a NIC's translated requests to reach a GPU across the switch. */
#include "diag/views/pci.h"

#define UNSEEN ((struct vd_bool){ 0 })

struct sight {
	const struct vd_evidence *evidence;
	const struct vd_pci_survey *survey;
	const struct vd_pci_pair *pair;
	const struct vd_node_facts *job; /* of the machine that runs the job; may be NULL */
	bool guest;
};

/* A monitor may hide the capability, so in a guest only its presence counts. */
static struct vd_bool is_offered(const struct sight *s)
{
	struct vd_bool has = s->pair->card->node->f->has_ats;

	return s->guest && !has.value ? UNSEEN : has;
}

static struct vd_bool is_enabled(const struct sight *s)
{
	return is_offered(s).known ? vd_pci_nic_ats(s->pair->card) : UNSEEN;
}

/* Linux enables ATS only behind an IOMMU, and never under pci=noats. */
static struct vd_bool has_iommu(const struct sight *s)
{
	const struct vd_machine *m = s->survey->m;

	if (s->guest)
		return UNSEEN;
	if (vd_node_booted_with(m->node, "pci", "noats") || vd_is_false(m->pci->iommu_on))
		return vd_bool(false);
	if (vd_is_true(s->pair->card->node->f->ats_enabled) || (m->node && m->pci->iommu_on.known))
		return vd_bool(true);
	return UNSEEN;
}

static struct vd_bool is_unblocked(const struct sight *s)
{
	const struct vd_pci_node *nic = s->pair->card->node;

	if (s->guest)
		return UNSEEN;
	if (vd_acs_blocker(nic))
		return vd_bool(false);
	for (const struct vd_pci_node *port = nic->parent; port; port = port->parent) {
		if (vd_pci_faces_down(port) && !vd_acs_known(port))
			return UNSEEN;
	}
	return vd_pci_is_rooted(nic) ? vd_bool(true) : UNSEEN;
}

static struct vd_bool goes_direct(const struct sight *s)
{
	const struct vd_pci_node *port = s->pair->route.port_a;

	if (s->guest || !port || !vd_acs_known(port))
		return UNSEEN;
	return vd_bool(vd_acs_on(port, VD_ACS_DIRECT_TRANS));
}

static struct vd_bool may_relax(const struct sight *s)
{
	const struct vd_pci_node *nic = s->pair->card->node;
	const struct vd_pci_node *pf = nic->pf ? nic->pf : nic;

	return s->guest || pf->is_vf ? UNSEEN : pf->f->relaxed_ordering;
}

static bool is_turned_off(const struct sight *s, const char *setting)
{
	return vd_same(vd_pci_job_setting(s->evidence, s->job, setting), "0");
}

static struct vd_bool asks_to_relax(const struct sight *s)
{
	if (is_turned_off(s, "NCCL_IB_PCI_RELAXED_ORDERING"))
		return vd_bool(false);
	return s->job ? vd_bool(true) : UNSEEN;
}

static struct vd_bool uses_dmabuf(const struct sight *s)
{
	if (is_turned_off(s, "NCCL_DMABUF_ENABLE"))
		return vd_bool(false);
	return s->job ? s->job->dmabuf : UNSEEN;
}

typedef struct vd_bool judge_fn(const struct sight *s);

#define HOST "root on the host"
#define JOB "vmdiag pci where the job runs"

static const struct {
	const char *id, *text, *seen_by;
	judge_fn *judge; /* NULL if no register shows it */
} conditions[] = {
	{ "ats-offered", "the NIC's firmware offers ATS", HOST, is_offered },
	{ "iommu-on", "the IOMMU is on, without pci=noats", "vmdiag pci on the host", has_iommu },
	{ "ats-enabled", "ATS is enabled on the NIC's functions", HOST, is_enabled },
	{ "not-blocked", "no port above the NIC has TransBlk", HOST, is_unblocked },
	{ "direct-trans", "the NIC's switch port has DirectTrans", HOST, goes_direct },
	{ "relaxed-ordering-allowed", "the PF allows relaxed ordering", HOST, may_relax },
	{ "relaxed-ordering-asked", "the job asks for relaxed ordering", JOB, asks_to_relax },
	{ "dma-buf", "GPU memory is registered as a dma-buf", JOB, uses_dmabuf },
	{ "bar-mapped", "the IOMMU maps the GPU's BAR", "the host's kernel log" },
};

void vd_pci_list_ats_conditions(const struct vd_evidence *evidence, const struct vd_pci_view *view,
				const struct vd_pci_survey *survey, struct vd_pci_pair *pair)
{
	const struct sight sight = {
		.evidence = evidence,
		.survey = survey,
		.pair = pair,
		.job = survey->role == VD_ROLE_HYPERVISOR ? view->guest_node : survey->m->node,
		.guest = survey->role == VD_ROLE_GUEST,
	};

	if (vd_is_false(pair->ats_needed))
		return;
	for (size_t i = 0; i < VD_COUNT(conditions); i++) {
		struct vd_bool met = conditions[i].judge ? conditions[i].judge(&sight) : UNSEEN;
		enum vd_ats_state state = met.value ? VD_ATS_MET : VD_ATS_NOT_MET;

		*vd_push(&pair->ats_conditions) = (struct vd_ats_condition){
			.id = vd_copy(conditions[i].id),
			.text = vd_copy(conditions[i].text),
			.state = met.known ? state : VD_ATS_NOT_VISIBLE,
			.seen_by = met.known ? NULL : vd_copy(conditions[i].seen_by),
		};
	}
}
