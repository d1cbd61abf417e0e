#include "diag/evidence.h"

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
	VD_POINTER(struct vd_machine, counters, vd_counter_facts_type),
	VD_POINTER(struct vd_machine, gpu, vd_gpu_facts_type),
	VD_POINTER(struct vd_machine, gpu_copies, vd_gpu_copies_type),
	VD_POINTER(struct vd_machine, step, vd_step_ranks_type),
	{ 0 },
};
const struct vd_type vd_machine_type = VD_TYPE(struct vd_machine, machine_fields, .key = "name");

static const struct vd_field input_fields[] = {
	VD_FIELD(struct vd_input, file),
	VD_FIELD(struct vd_input, kind),
	VD_FIELD(struct vd_input, line),
	VD_FIELD(struct vd_input, machine),
	VD_FIELD(struct vd_input, unused),
	VD_FIELD(struct vd_input, note),
	{ 0 },
};
const struct vd_type vd_input_type = VD_TYPE(struct vd_input, input_fields);

static const struct vd_field skipped_fields[] = {
	VD_FIELD(struct vd_skipped, step),
	VD_FIELD(struct vd_skipped, reason),
	VD_FIELD(struct vd_skipped, asked),
	{ 0 },
};
const struct vd_type vd_skipped_type = VD_TYPE(struct vd_skipped, skipped_fields, .key = "step");

static const struct vd_field evidence_fields[] = {
	VD_LIST(struct vd_evidence, inputs, vd_input_type),
	VD_LIST(struct vd_evidence, machines, vd_machine_type),
	VD_LIST(struct vd_evidence, settings, vd_setting_type),
	VD_FIELD(struct vd_evidence, link_rate_gbps),
	VD_POINTER(struct vd_evidence, roster, vd_roster_type),
	VD_LIST(struct vd_evidence, rdma_runs, vd_rdma_run_type),
	VD_LIST(struct vd_evidence, nccl_jobs, vd_nccl_job_type),
	VD_LIST(struct vd_evidence, sweeps, vd_sweep_type),
	VD_LIST(struct vd_evidence, tcp_runs, vd_tcp_run_type),
	VD_LIST(struct vd_evidence, storage_runs, vd_storage_run_type),
	VD_LIST(struct vd_evidence, skipped, vd_skipped_type),
	VD_FIELD(struct vd_evidence, baseline_file),
	VD_POINTER(struct vd_evidence, baseline, vd_evidence_type),
	{ 0 },
};
const struct vd_type vd_evidence_type = VD_TYPE(struct vd_evidence, evidence_fields);

struct vd_machine *vd_machine_find(const struct vd_evidence *evidence, const char *name)
{
	vd_for_each(machine, &evidence->machines) {
		if (vd_same(machine->name, name))
			return machine;
	}
	return NULL;
}

struct vd_machine *vd_machine_get(struct vd_evidence *evidence, const char *name)
{
	return vd_list_get(&vd_machine_type, &evidence->machines, name);
}

void vd_evidence_skip(struct vd_evidence *evidence, const char *step, bool asked,
		      const char *format, ...)
{
	struct vd_skipped *skipped = vd_list_get(&vd_skipped_type, &evidence->skipped, step);
	va_list arguments;

	va_start(arguments, format);
	free(skipped->reason);
	skipped->reason = vd_format_list(format, arguments);
	va_end(arguments);
	skipped->asked |= asked;
}
