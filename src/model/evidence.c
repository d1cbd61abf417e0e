#include "model/evidence.h"

const char *const vd_side_names[] = { "", "host", "vm", NULL };

static const struct vd_field machine_fields[] = {
	VD_FIELD(struct vd_machine, name),
	VD_FIELD(struct vd_machine, unnamed),
	VD_ENUM(struct vd_machine, side, vd_side_names),
	VD_ENUM(struct vd_machine, stated_role, vd_role_names),
	VD_POINTER(struct vd_machine, node, vd_node_facts_type),
	VD_POINTER(struct vd_machine, pci, vd_pci_facts_type),
	VD_POINTER(struct vd_machine, topo, vd_topo_facts_type),
	VD_POINTER(struct vd_machine, ports, vd_port_facts_type),
	VD_POINTER(struct vd_machine, phy, vd_phy_facts_type),
	VD_POINTER(struct vd_machine, counters, vd_counter_facts_type),
	VD_POINTER(struct vd_machine, gpu, vd_gpu_facts_type),
	VD_POINTER(struct vd_machine, gpu_copies, vd_gpu_copies_type),
	VD_POINTER(struct vd_machine, pair_matrix, vd_pair_matrix_type),
	VD_POINTER(struct vd_machine, step, vd_step_ranks_type),
	VD_POINTER(struct vd_machine, job, vd_running_job_type),
	{ 0 },
};
const struct vd_type vd_machine_type = VD_TYPE(struct vd_machine, machine_fields, .key = "name");

static const struct vd_field input_fields[] = {
	VD_FIELD(struct vd_input, file),   VD_FIELD(struct vd_input, kind),
	VD_FIELD(struct vd_input, line),   VD_FIELD(struct vd_input, machine),
	VD_FIELD(struct vd_input, unused), VD_FIELD(struct vd_input, unread),
	VD_FIELD(struct vd_input, note),   { 0 },
};
const struct vd_type vd_input_type = VD_TYPE(struct vd_input, input_fields);

static const struct vd_field skipped_fields[] = {
	VD_FIELD(struct vd_skipped, step),
	VD_FIELD(struct vd_skipped, reason),
	VD_FIELD(struct vd_skipped, asked),
	{ 0 },
};
static const struct vd_type skipped_type =
	VD_TYPE(struct vd_skipped, skipped_fields, .key = "step");

static const struct vd_field stated_fields[] = {
	VD_FIELD(struct vd_stated, nodes),
	VD_FIELD(struct vd_stated, nics),
	VD_FIELD(struct vd_stated, nic_gbps),
	VD_FIELD(struct vd_stated, min_busbw_gbytes_s),
	{ 0 },
};
static const struct vd_type stated_type = VD_TYPE(struct vd_stated, stated_fields);

static const struct vd_field evidence_fields[] = {
	VD_LIST(struct vd_evidence, inputs, vd_input_type),
	VD_LIST(struct vd_evidence, machines, vd_machine_type),
	VD_LIST(struct vd_evidence, settings, vd_setting_type),
	VD_FIELD(struct vd_evidence, link_rate_gbps),
	VD_STRUCT(struct vd_evidence, stated, stated_type),
	VD_POINTER(struct vd_evidence, roster, vd_roster_type),
	VD_LIST(struct vd_evidence, rdma_runs, vd_rdma_run_type),
	VD_LIST(struct vd_evidence, rdma_runs_set_aside, vd_rdma_run_type),
	VD_LIST(struct vd_evidence, nccl_jobs, vd_nccl_job_type),
	VD_LIST(struct vd_evidence, traces, vd_torch_trace_type),
	VD_LIST(struct vd_evidence, sweeps, vd_sweep_type),
	VD_LIST(struct vd_evidence, fix_sweeps, vd_sweep_type),
	VD_FIELD(struct vd_evidence, repaired_file),
	VD_LIST(struct vd_evidence, tcp_runs, vd_tcp_run_type),
	VD_LIST(struct vd_evidence, storage_runs, vd_storage_run_type),
	VD_LIST(struct vd_evidence, skipped, skipped_type),
	VD_FIELD(struct vd_evidence, baseline_file),
	VD_POINTER(struct vd_evidence, baseline, vd_evidence_type),
	VD_FIELD(struct vd_evidence, by_name, .unsaved = true),
	{ 0 },
};
const struct vd_type vd_evidence_type = VD_TYPE(struct vd_evidence, evidence_fields);

static size_t indexed_count(const struct vd_evidence *evidence)
{
	return evidence->indexed <= evidence->machines.count ? evidence->indexed : 0;
}

static struct vd_machine *ranked_at(const struct vd_evidence *evidence, size_t rank)
{
	return &evidence->machines.at[evidence->by_name.at[rank]];
}

/* How many of the indexed machines sort before the name. */
static size_t rank_of(const struct vd_evidence *evidence, const char *name)
{
	size_t low = 0, high = indexed_count(evidence);

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (strcmp(vd_or(ranked_at(evidence, middle)->name, ""), vd_or(name, "")) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void index_new_machines(struct vd_evidence *evidence)
{
	struct vd_ints *index = &evidence->by_name;

	index->count = evidence->indexed = indexed_count(evidence);
	for (size_t next = evidence->indexed; next < evidence->machines.count; next++) {
		size_t rank = rank_of(evidence, evidence->machines.at[next].name);

		vd_push(index);
		memmove(&index->at[rank + 1], &index->at[rank], (next - rank) * sizeof(*index->at));
		index->at[rank] = (int64_t)next;
		evidence->indexed++;
	}
}

void vd_machines_reindex(struct vd_evidence *evidence)
{
	evidence->indexed = 0;
	index_new_machines(evidence);
}

static struct vd_machine *find(const struct vd_evidence *evidence, const char *text,
			       bool (*fits)(const char *name, const char *text))
{
	size_t indexed = indexed_count(evidence), rank = rank_of(evidence, text);

	if (rank < indexed && fits(ranked_at(evidence, rank)->name, text))
		return ranked_at(evidence, rank);
	for (size_t i = indexed; i < evidence->machines.count; i++) {
		if (fits(evidence->machines.at[i].name, text))
			return &evidence->machines.at[i];
	}
	return NULL;
}

struct vd_machine *vd_machine_find(const struct vd_evidence *evidence, const char *name)
{
	return find(evidence, name, vd_same);
}

bool vd_same_node(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return (!*a || *a == '.') && (!*b || *b == '.');
}

struct vd_machine *vd_machine_find_short(const struct vd_evidence *evidence, const char *name)
{
	if (!name || !*name)
		return NULL;

	struct vd_machine *machine = vd_machine_find(evidence, name);
	vd_autofree char *start = machine ? NULL : vd_format("%s.", name);

	return machine ? machine : find(evidence, start, vd_starts);
}

struct vd_machine *vd_machine_get(struct vd_evidence *evidence, const char *name)
{
	index_new_machines(evidence);

	struct vd_machine *machine = vd_machine_find(evidence, name);

	if (!machine) {
		machine = vd_push(&evidence->machines);
		machine->name = vd_copy(name);
		index_new_machines(evidence);
	}
	return machine;
}

void vd_evidence_skip(struct vd_evidence *evidence, const char *step, bool asked,
		      const char *format, ...)
{
	struct vd_skipped *skipped = vd_list_get(&skipped_type, &evidence->skipped, step);
	va_list arguments;

	va_start(arguments, format);
	free(skipped->reason);
	skipped->reason = vd_format_list(format, arguments);
	va_end(arguments);
	skipped->asked |= asked;
}

const struct vd_skipped *vd_evidence_missing(const struct vd_evidence *evidence)
{
	vd_for_each(skipped, &evidence->skipped) {
		if (skipped->asked)
			return skipped;
	}
	return NULL;
}

void vd_evidence_unskip(struct vd_evidence *evidence, const char *step)
{
	for (size_t i = evidence->skipped.count; i-- > 0;) {
		if (vd_same(evidence->skipped.at[i].step, step)) {
			vd_struct_clear(&skipped_type, &evidence->skipped.at[i]);
			vd_remove(&evidence->skipped, i);
		}
	}
}
