#include "diag/views/fleet_differences.h"

#include "cluster/hostlist.h"
#include "diag/views/traits.h"
#include "model/role.h"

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

static const struct aspect {
	const char *key, *title;
	const char *trait; /* NULL for NCCL's variables, which are taken together */
	bool counted; /* it matters how many devices have each value */
} aspects[] = {
	{ "gpu_count", "GPUs", VD_TRAIT_GPUS },
	{ "gpu_model", "GPU model", VD_TRAIT_GPU_MODEL },
	{ "gpu_driver", "GPU driver", VD_TRAIT_GPU_DRIVER },
	{ "kernel", "kernel", VD_TRAIT_KERNEL },
	{ "nccl_settings", "NCCL settings" },
	{ "active_ports", "RDMA ports up", VD_TRAIT_PORTS_UP },
	{ "nic_firmware", "NIC firmware", VD_TRAIT_FIRMWARE },
	{ "port_rate", "port rate", VD_TRAIT_PORT_RATE },
	{ "mtu", "RDMA MTU", VD_TRAIT_MTU },
	{ "link_width", "PCIe width", VD_TRAIT_WIDTH, true },
	{ "topology", "GPU to NIC", VD_TRAIT_DISTANCE, true },
};

static char *nccl_settings(const struct vd_traits *traits)
{
	vd_autostrings struct vd_strings pairs = { 0 };

	if (!traits->variables_known)
		return NULL;
	vd_for_each(trait, &traits->list) {
		if (vd_starts(trait->name, "NCCL_") && !vd_names_a_place(trait->name))
			vd_strings_addf(&pairs, "%s=%s", trait->name, trait->values.at[0]);
	}
	vd_strings_sort(&pairs);
	return pairs.count ? vd_strings_join(&pairs, ", ") : vd_copy("none");
}

/* NULL if it is not known. */
static char *value_of(const struct vd_traits *traits, const struct aspect *aspect)
{
	if (!aspect->trait)
		return nccl_settings(traits);

	struct vd_trait *trait = vd_trait_find(traits, aspect->trait);

	return trait ? vd_trait_text(&trait->values, aspect->counted) : NULL;
}

struct group {
	char *value;
	struct vd_strings nodes;
};

struct census {
	VD_ARRAY(struct group) groups;
	struct vd_map positions;
};

static void enrol(struct census *census, const char *node, const char *value)
{
	size_t position = census->groups.count;

	if (!node || !value)
		return;
	if (!vd_map_get(&census->positions, value, &position)) {
		vd_map_put(&census->positions, value, position);
		vd_push(&census->groups)->value = vd_copy(value);
	}
	vd_strings_add(&census->groups.at[position].nodes, node);
}

/* Adds a difference for each group but the largest, and empties the census. */
static void conclude(struct census *census, const char *key, const char *title,
		     struct vd_differences *differences)
{
	const struct group *usual = census->groups.at;

	vd_for_each(group, &census->groups)
		usual = group->nodes.count > usual->nodes.count ? group : usual;
	vd_for_each(group, &census->groups) {
		if (group != usual)
			*vd_push(differences) = (struct vd_difference){
				.trait = vd_copy(key),
				.title = title,
				.usual = vd_copy(usual->value),
				.usual_count = (unsigned)usual->nodes.count,
				.value = vd_copy(group->value),
				.count = (unsigned)group->nodes.count,
				.hosts = vd_hostlist_fold(&group->nodes),
			};
	}
	vd_for_each(group, &census->groups) {
		free(group->value);
		vd_strings_clear(&group->nodes);
	}
	free(census->groups.at);
	vd_map_clear(&census->positions);
}

struct fleet VD_ARRAY_OF(const struct vd_machine *);

/* The hypervisors or the others, whichever are more: a host always differs from its guest. */
static struct fleet find_fleet(const struct vd_evidence *evidence)
{
	struct fleet fleet = { 0 };
	size_t hypervisors = 0;
	bool launched =
		evidence->roster && evidence->roster->agents.count > 1 && !evidence->inputs.count;

	vd_for_each(m, &evidence->machines)
		hypervisors += !vd_machine_runs_jobs(m);
	vd_for_each(m, &evidence->machines) {
		if (launched ||
		    (!m->unnamed &&
		     !vd_machine_runs_jobs(m) == (2 * hypervisors > evidence->machines.count)))
			*vd_push(&fleet) = m;
	}
	if (!launched && fleet.count < MIN_UNLAUNCHED_MACHINES)
		fleet.count = 0;
	return fleet;
}

void vd_differences_find(const struct vd_model *model, struct vd_differences *differences)
{
	const struct vd_evidence *evidence = model->evidence;
	vd_autoarray struct fleet fleet = find_fleet(evidence);
	struct census censuses[VD_COUNT(aspects)] = { 0 };

	vd_for_each(m, &fleet) {
		vd_autotraits struct vd_traits traits = { 0 };

		vd_traits_add_host(&traits, vd_host_of(model, *m), VD_OF_ALL_PORTS);
		for (size_t i = 0; i < VD_COUNT(aspects); i++) {
			vd_autofree char *value = value_of(&traits, &aspects[i]);

			enrol(&censuses[i], (*m)->name, value);
		}
	}
	for (size_t i = 0; i < VD_COUNT(aspects); i++)
		conclude(&censuses[i], aspects[i].key, aspects[i].title, differences);

	struct census census = { 0 };

	for (size_t i = 0; evidence->roster && i < evidence->roster->nccl_versions.count; i++)
		enrol(&census, evidence->roster->nccl_versions.at[i].node,
		      evidence->roster->nccl_versions.at[i].version);
	conclude(&census, "nccl_version", "NCCL version", differences);
}
