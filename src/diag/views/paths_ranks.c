/* Each rank of a job step against its machine and the other ranks. */
#include "diag/views/paths.h"

#include "topo/cpuset.h"

/* More ranks than this on one node are no GPU job, and comparing them is quadratic. */
#define MOST_RANKS 1024

static char *numa_nodes_of(const struct vd_node_facts *node, const struct vd_cpuset *cpus)
{
	struct vd_cpuset used = { 0 };

	vd_for_each(numa, &node->numa_nodes) {
		struct vd_cpuset own = vd_cpuset_of(numa->cpus);

		if (vd_cpuset_shared(&own, cpus))
			vd_cpuset_add(&used, (int)numa->id.value);
	}
	return vd_cpuset_count(&used) ? vd_cpuset_list(&used) : NULL;
}

static void place(struct vd_rank_row *row, const struct vd_host *host, const struct vd_cpuset *cpus)
{
	const struct vd_machine *machine = host->machine;
	const struct vd_gpu *own = vd_host_gpu(host, row->gpu);
	const struct vd_pci_node *gpu = row->gpu ? vd_pci_tree_at(host->pci, row->gpu) : NULL;

	if (machine->node) {
		struct vd_cpuset online = vd_cpuset_of(machine->node->online_cpus);

		row->unbound = vd_cpuset_count(&online) &&
			       vd_cpuset_shared(&online, cpus) == vd_cpuset_count(&online);
		row->on_one_numa_node = machine->node->numa_nodes.count == 1;
		row->numa_nodes = numa_nodes_of(machine->node, cpus);
	}
	if (!gpu)
		return;

	struct vd_cpuset near = vd_cpuset_of(gpu->f->local_cpus);
	const struct vd_nic *rail = own ? vd_nearest_rail(host, own, &host->ports) : NULL;

	row->nic = rail ? vd_copy(rail->port->name) : NULL;
	row->gpu_cpus = vd_copy(gpu->f->local_cpus);
	/* With no node named, sysfs calls every CPU near. That says nothing. */
	if (vd_cpuset_count(&near) && gpu->f->numa_node.known && gpu->f->numa_node.value >= 0)
		row->near_gpu = vd_bool(vd_cpuset_shared(&near, cpus) > 0);
}

void vd_paths_add_ranks(struct vd_paths_view *view, const struct vd_host *host)
{
	const struct vd_machine *machine = host->machine;
	const struct vd_task *ranks = machine->step->ranks.at;
	size_t count = VD_MIN(machine->step->ranks.count, MOST_RANKS);
	vd_autofree struct vd_cpuset *sets = vd_alloc(count, sizeof(*sets));

	for (size_t i = 0; i < count; i++)
		sets[i] = vd_cpuset_of(ranks[i].cpus);
	for (size_t i = 0; i < count; i++) {
		struct vd_rank_row *row = vd_push(&view->ranks);

		*row = (struct vd_rank_row){ .node = vd_copy(machine->name),
					     .rank = ranks[i].rank,
					     .cpus = vd_cpuset_list(&sets[i]),
					     .cpu_count = (unsigned)vd_cpuset_count(&sets[i]),
					     .gpu = vd_copy(ranks[i].gpu) };
		place(row, host, &sets[i]);
		for (size_t j = 0; j < count; j++) {
			int shared = vd_cpuset_shared(&sets[i], &sets[j]);

			if (shared && j != i)
				*vd_push(&row->overlaps) = ranks[j].rank;
			row->crowd += shared && shared == vd_cpuset_count(&sets[j]);
		}
	}
}
