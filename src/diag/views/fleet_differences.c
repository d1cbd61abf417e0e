#include "diag/views/fleet_differences.h"

#include "base/map.h"
#include "base/units.h"
#include "cluster/hostlist.h"
#include "pci/identity.h"
#include "pci/tree.h"

/* Two files that nobody ran together are more likely a host and its guest than a fleet. */
#define MIN_UNLAUNCHED_MACHINES 3

static const struct vd_field difference_fields[] = {
	VD_FIELD(struct vd_difference, trait),
	VD_FIELD(struct vd_difference, usual),
	VD_FIELD(struct vd_difference, usual_count),
	VD_FIELD(struct vd_difference, value),
	VD_FIELD(struct vd_difference, count),
	VD_FIELD(struct vd_difference, hosts),
	{ 0 },
};
const struct vd_type vd_difference_type = VD_TYPE(struct vd_difference, difference_fields);

/* Each of these adds a machine's values of one trait, or none if it is not known. */
typedef void trait_fn(const struct vd_machine *m, struct vd_strings *values);

static void add_known(struct vd_strings *values, const char *text)
{
	if (text)
		vd_strings_add(values, text);
}

static void gpu_count(const struct vd_machine *m, struct vd_strings *values)
{
	size_t count = 0;

	for (size_t i = 0; m->pci && i < m->pci->functions.count; i++)
		count += vd_pci_is_gpu(&m->pci->functions.at[i]);
	if (m->pci || m->gpu)
		vd_strings_addf(values, "%zu", m->pci ? count : m->gpu->gpus.count);
}

static void gpu_model(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->gpu && i < m->gpu->gpus.count; i++)
		add_known(values, m->gpu->gpus.at[i].name);
}

static void gpu_driver(const struct vd_machine *m, struct vd_strings *values)
{
	if (m->node)
		vd_strings_addf(values, "%s%s%s", vd_or(m->node->gpu_driver_version, "none"),
				m->node->gpu_driver_flavour ? " " : "",
				vd_or(m->node->gpu_driver_flavour, ""));
}

static void kernel(const struct vd_machine *m, struct vd_strings *values)
{
	add_known(values, m->node ? m->node->kernel_release : NULL);
}

/* These name the node, and so differ by design. */
static bool is_per_node(const char *name)
{
	return vd_same(name, "NCCL_HOSTID") || vd_same(name, "NCCL_DEBUG_FILE") ||
	       vd_ends(name, "_DUMP_FILE");
}

static void nccl_settings(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->node && i < m->node->settings.count; i++) {
		const struct vd_setting *setting = &m->node->settings.at[i];

		if (vd_starts(setting->name, "NCCL_") && !is_per_node(setting->name))
			vd_strings_addf(values, "%s=%s", setting->name, vd_or(setting->value, ""));
	}
	if (m->node && !values->count)
		vd_strings_add(values, "none");
}

static void active_ports(const struct vd_machine *m, struct vd_strings *values)
{
	size_t active = 0;

	for (size_t i = 0; m->ports && i < m->ports->ports.count; i++)
		active += m->ports->ports.at[i].state == VD_STATE_ACTIVE;
	if (m->ports)
		vd_strings_addf(values, "%zu of %zu", active, m->ports->ports.count);
}

static void nic_firmware(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->ports && i < m->ports->ports.count; i++)
		add_known(values, m->ports->ports.at[i].firmware);
}

static void port_rate(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->ports && i < m->ports->ports.count; i++) {
		const struct vd_port *port = &m->ports->ports.at[i];

		if (port->state == VD_STATE_ACTIVE && port->rate_gbps.known)
			vd_strings_addf(values, "%g Gb/s", port->rate_gbps.value);
	}
}

static void mtu(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->ports && i < m->ports->ports.count; i++) {
		const struct vd_port *port = &m->ports->ports.at[i];

		if (port->state == VD_STATE_ACTIVE && port->mtu_bytes.known)
			vd_strings_addf(values, "%lld", (long long)port->mtu_bytes.value);
	}
}

/* Not the speed, which an idle GPU lowers. */
static void link_width(const struct vd_machine *m, struct vd_strings *values)
{
	for (size_t i = 0; m->pci && i < m->pci->functions.count; i++) {
		const struct vd_pci_function *f = &m->pci->functions.at[i];

		if (f->link_width.value > 0 && (vd_pci_is_gpu(f) || vd_pci_is_rdma_nic(f)))
			vd_strings_addf(values, "%s x%lld", vd_pci_is_gpu(f) ? "GPU" : "NIC",
					(long long)f->link_width.value);
	}
}

/* How near each GPU is to a NIC, and on which NUMA node: bus ids may differ where these do not. */
static void topology(const struct vd_machine *m, struct vd_strings *values)
{
	vd_auto(vd_pci_tree) struct vd_pci_tree *tree = vd_pci_tree_new(m->pci);

	vd_for_each(gpu, &tree->nodes) {
		enum vd_pci_distance nearest = VD_PCI_DISTANCE_UNKNOWN;

		if (!vd_pci_is_gpu(gpu->f))
			continue;
		vd_for_each(nic, &tree->nodes) {
			enum vd_pci_distance distance = vd_pci_is_rdma_nic(nic->f) ?
								vd_pci_route(gpu, nic).distance :
								VD_PCI_DISTANCE_UNKNOWN;

			if (distance && (!nearest || distance < nearest))
				nearest = distance;
		}
		if (nearest)
			vd_strings_addf(
				values, "%s on NUMA %lld", vd_pci_distance_names[nearest],
				gpu->f->numa_node.known ? (long long)gpu->f->numa_node.value : -1);
	}
}

static const struct trait {
	const char *key, *title;
	trait_fn *read;
	bool counted; /* it matters how many devices have each value */
} traits[] = {
	{ "gpu_count", "GPUs", gpu_count },
	{ "gpu_model", "GPU model", gpu_model },
	{ "gpu_driver", "GPU driver", gpu_driver },
	{ "kernel", "kernel", kernel },
	{ "nccl_settings", "NCCL settings", nccl_settings },
	{ "active_ports", "RDMA ports up", active_ports },
	{ "nic_firmware", "NIC firmware", nic_firmware },
	{ "port_rate", "port rate", port_rate },
	{ "mtu", "RDMA MTU", mtu },
	{ "link_width", "PCIe width", link_width, true },
	{ "topology", "GPU to NIC", topology, true },
};

/* "GPU x16 (7), GPU x8 (1)", or NULL for no values. */
static char *describe(struct vd_strings *values, bool counted)
{
	vd_autostrings struct vd_strings parts = { 0 };

	vd_strings_sort(values);
	for (size_t first = 0, next = 0; first < values->count; first = next) {
		while (next < values->count && vd_same(values->at[next], values->at[first]))
			next++;
		if (counted)
			vd_strings_addf(&parts, "%s (%zu)", values->at[first], next - first);
		else
			vd_strings_add(&parts, values->at[first]);
	}
	return parts.count ? vd_strings_join(&parts, ", ") : NULL;
}

static char *trait_of(const struct vd_machine *m, const struct trait *trait)
{
	vd_autostrings struct vd_strings values = { 0 };

	trait->read(m, &values);
	return describe(&values, trait->counted);
}

void vd_machine_traits(const struct vd_machine *machine, struct vd_settings *known)
{
	for (const struct trait *trait = traits; trait < traits + VD_COUNT(traits); trait++) {
		vd_autofree char *value = trait_of(machine, trait);

		if (value)
			vd_settings_set(known, trait->key, value, trait->title);
	}
}

struct camp {
	char *value;
	struct vd_strings nodes;
};

struct census {
	VD_ARRAY(struct camp) camps;
	struct vd_map positions;
};

static void enrol(struct census *census, const char *node, const char *value)
{
	size_t position = census->camps.count;

	if (!node || !value)
		return;
	if (!vd_map_get(&census->positions, value, &position)) {
		vd_map_put(&census->positions, value, position);
		vd_push(&census->camps)->value = vd_copy(value);
	}
	vd_strings_add(&census->camps.at[position].nodes, node);
}

/* Adds a difference for each camp but the largest, and empties the census. */
static void conclude(struct census *census, const char *key, const char *title,
		     struct vd_differences *differences)
{
	const struct camp *usual = census->camps.at;

	vd_for_each(camp, &census->camps)
		usual = camp->nodes.count > usual->nodes.count ? camp : usual;
	vd_for_each(camp, &census->camps) {
		if (camp != usual)
			*vd_push(differences) = (struct vd_difference){
				.trait = vd_copy(key),
				.title = title,
				.usual = vd_copy(usual->value),
				.usual_count = (unsigned)usual->nodes.count,
				.value = vd_copy(camp->value),
				.count = (unsigned)camp->nodes.count,
				.hosts = vd_hostlist_fold(&camp->nodes),
			};
	}
	vd_for_each(camp, &census->camps) {
		free(camp->value);
		vd_strings_clear(&camp->nodes);
	}
	free(census->camps.at);
	vd_map_clear(&census->positions);
}

struct fleet VD_ARRAY_OF(const struct vd_machine *);

static bool is_hypervisor(const struct vd_machine *m)
{
	return m->side == VD_SIDE_HOST || m->stated_role == VD_ROLE_HYPERVISOR ||
	       (m->node && m->node->role == VD_ROLE_HYPERVISOR);
}

/* The hypervisors or the others, whichever are more: a host always differs from its guest. */
static struct fleet find_fleet(const struct vd_evidence *evidence)
{
	struct fleet fleet = { 0 };
	size_t hypervisors = 0;
	bool launched =
		evidence->roster && evidence->roster->agents.count > 1 && !evidence->inputs.count;

	vd_for_each(m, &evidence->machines)
		hypervisors += is_hypervisor(m);
	vd_for_each(m, &evidence->machines) {
		if (launched || (!m->unnamed &&
				 is_hypervisor(m) == (2 * hypervisors > evidence->machines.count)))
			*vd_push(&fleet) = m;
	}
	if (!launched && fleet.count < MIN_UNLAUNCHED_MACHINES)
		fleet.count = 0;
	return fleet;
}

void vd_differences_find(const struct vd_evidence *evidence, struct vd_differences *differences)
{
	vd_autoarray struct fleet fleet = find_fleet(evidence);

	for (const struct trait *trait = traits; trait < traits + VD_COUNT(traits); trait++) {
		struct census census = { 0 };

		vd_for_each(m, &fleet) {
			vd_autofree char *value = trait_of(*m, trait);

			enrol(&census, (*m)->name, value);
		}
		conclude(&census, trait->key, trait->title, differences);
	}

	struct census census = { 0 };

	for (size_t i = 0; evidence->roster && i < evidence->roster->nccl_versions.count; i++)
		enrol(&census, evidence->roster->nccl_versions.at[i].node,
		      evidence->roster->nccl_versions.at[i].version);
	conclude(&census, "nccl_version", "NCCL version", differences);
}
