#include "diag/views/compare_facts.h"

#include "base/units.h"
#include "diag/pci_role.h"
#include "pci/identity.h"

/* A fleet's thousand firmware versions would say no more than a few. */
#define MOST_VALUES 16

static struct vd_trait *add(struct vd_traits *traits, const char *name, const char *value)
{
	size_t at = traits->list.count;

	if (!name || !value || !*value)
		return NULL;
	if (!vd_map_get(&traits->positions, name, &at)) {
		vd_map_put(&traits->positions, name, at);
		vd_push(&traits->list)->name = vd_copy(name);
	}

	struct vd_trait *trait = &traits->list.at[at];

	if (trait->values.count < MOST_VALUES && vd_strings_add_once(&trait->values, value))
		vd_strings_sort(&trait->values);
	return trait;
}

static void add_number(struct vd_traits *traits, const char *name, bool known, double value)
{
	vd_autofree char *text = vd_format("%.10g", value);

	add(traits, name, known ? text : NULL);
}

static void add_flag(struct vd_traits *traits, const char *name, struct vd_bool flag)
{
	if (flag.known)
		add(traits, name, flag.value ? "on" : "off");
}

static void add_variables(struct vd_traits *traits, const struct vd_settings *settings)
{
	vd_for_each(setting, settings) {
		struct vd_trait *trait = add(traits, setting->name, setting->value);

		if (trait)
			trait->variable = true;
	}
}

static void add_node(struct vd_traits *traits, const struct vd_node_facts *node)
{
	add(traits, "Kernel", node->kernel_release);
	add(traits, "Kernel command line",
	    node->kernel_release ? vd_or(node->kernel_cmdline, "(plain)") : NULL);
	add(traits, "CPU", node->cpu_model);
	add_number(traits, "NUMA nodes", node->numa_nodes.count > 0,
		   (double)node->numa_nodes.count);
	add(traits, "GPU driver", node->gpu_driver_version);
	add(traits, "GPU kernel module", node->gpu_driver_flavour);
	add_flag(traits, "nvidia-peermem", node->peermem);
	add_flag(traits, "dma-buf", node->dmabuf);
	if (node->memlock_unlimited.known)
		add(traits, "Locked memory",
		    node->memlock_unlimited.value ?
			    "unlimited" :
			    vd_size_text((uint64_t)node->memlock_bytes.value).text);
	add_variables(traits, &node->settings);
	traits->variables_known = true;
}

static void add_ports(struct vd_traits *traits, const struct vd_port_facts *ports)
{
	vd_autoarray struct vd_port_roles roles = vd_ports_roles(ports);
	double active = 0;

	vd_for_each(role, &roles) {
		const struct vd_port *port = role->port;

		if (role->use != VD_PORT_RAIL || port->state != VD_STATE_ACTIVE)
			continue;
		active++;
		add_number(traits, "Port rate, Gb/s", port->rate_gbps.known, port->rate_gbps.value);
		add_number(traits, "RDMA MTU", port->mtu_bytes.known,
			   (double)port->mtu_bytes.value);
		add(traits, "NIC firmware", port->firmware);
		add_flag(traits, "Virtual functions", port->is_vf);
	}
	add_number(traits, "Active rails", true, active);
}

static void add_function(struct vd_traits *traits, const struct vd_pci_function *f)
{
	vd_autofree char *acs_name = vd_format("ACS control of %s", f->busid);
	vd_autofree char *acs = vd_format("0x%02llx", (unsigned long long)f->acs_control.value);
	bool nic = vd_pci_is_rdma_nic(f), real = !vd_is_true(f->is_vf) && f->link_width.value > 0;

	add(traits, acs_name, f->acs_control.known ? acs : NULL);
	if (vd_pci_is_gpu(f))
		add_number(traits, "GPU link width", real, (double)f->link_width.value);
	if (nic)
		add_flag(traits, "NIC ATS", f->ats_enabled);
	if (!nic || !real)
		return;
	add_number(traits, "NIC link width", true, (double)f->link_width.value);
	add_number(traits, "NIC link speed, GT/s", f->link_gts.known, f->link_gts.value);
	add_number(traits, "NIC MaxReadReq", f->max_read_request_bytes.known,
		   (double)f->max_read_request_bytes.value);
	add_flag(traits, "NIC relaxed ordering", f->relaxed_ordering);
}

static void add_pci(struct vd_traits *traits, const struct vd_pci_facts *pci)
{
	double gpus = 0, switches = 0;

	vd_for_each(f, &pci->functions) {
		add_function(traits, f);
		gpus += vd_pci_is_gpu(f);
		switches += f->port_type == VD_PCI_UPSTREAM_PORT;
	}
	add_number(traits, "GPUs", pci->functions.count > 0, gpus);
	add_number(traits, "PCIe switches", pci->functions.count && !pci->denied, switches);
	add_flag(traits, "IOMMU", pci->iommu_on);
	vd_for_each(nic, &pci->firmware)
		add_number(traits, "MAX_ACC_OUT_READ", nic->max_acc_out_read.known,
			   (double)nic->max_acc_out_read.value);
}

void vd_traits_fill(struct vd_traits *traits, const struct vd_evidence *evidence)
{
	vd_for_each(machine, &evidence->machines) {
		add(traits, "Role", vd_role_names[vd_machine_role(machine)]);
		if (machine->node)
			add_node(traits, machine->node);
		if (machine->ports)
			add_ports(traits, machine->ports);
		if (machine->pci)
			add_pci(traits, machine->pci);
	}
	add_variables(traits, &evidence->settings);
	vd_for_each(sweep, &evidence->sweeps) {
		add_variables(traits, &sweep->environment);
		traits->variables_known = true;
	}
	vd_for_each(job, &evidence->nccl_jobs) {
		add(traits, "NCCL", job->version);
		vd_for_each(host, &job->hosts)
			add(traits, "NCCL's network", host->network);
		add_variables(traits, &job->settings);
		traits->variables_known |= job->settings.count > 0;
	}
}

void vd_traits_clear(struct vd_traits *traits)
{
	vd_for_each(trait, &traits->list) {
		free(trait->name);
		vd_strings_clear(&trait->values);
	}
	free(traits->list.at);
	vd_map_clear(&traits->positions);
}
