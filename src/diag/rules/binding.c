/* The CPUs that a rank may run on. */
#include "diag/rules.h"
#include "diag/rules/shared/common.h"
#include "diag/rules/shared/jobs.h"

/* A quota that is hit now and then, as a data loader starts, costs little. */
#define THROTTLED_SHARE 0.1
#define LEAST_THROTTLED_PERIODS 3

static const char *binding_fault(const struct vd_nccl_job *job,
				 const struct vd_nccl_binding *binding)
{
	if (binding->cpus == 1 ||
	    (binding->allowed_cpus.known && binding->allowed_cpus.value < VD_CPUS_PER_RANK))
		return "A rank is bound to one CPU, which it shares with the proxy thread that "
		       "drives the NIC.";
	if (!binding->cpus && binding->near_cpus.value > 0 && !vd_topo_file_misplaces(job, binding))
		return "A rank is bound to CPUs of which none is near its GPU.";
	return NULL;
}

static bool check_log(struct vd_verdict *v, const struct vd_nccl_site *site)
{
	vd_for_each(binding, &site->host->bindings) {
		const char *fault = binding_fault(site->job, binding);

		if (!fault)
			continue;

		struct vd_finding *f =
			vd_found_as(v, vd_nccl_at_ceiling(site->run) ? VD_NOTE : VD_WARNING,
				    VD_OBSERVED, site->host->name, "%s", fault);

		vd_nccl_cite(f, site->host->name, binding->line);
		vd_fix(f, VD_AT_JOB,
		       "Leave the binding to NCCL: mpirun --bind-to none, or srun --cpu-bind=none "
		       "with --cpus-per-task of 4 or more.");
		if (!vd_topo_file_misplaces(site->job, binding))
			vd_fix(f, VD_AT_JOB,
			       "Or let NCCL's threads leave the launcher's binding, as far as the "
			       "job's cgroup allows.",
			       .command = "export NCCL_IGNORE_CPU_AFFINITY=1",
			       .undo = "unset NCCL_IGNORE_CPU_AFFINITY");
	}
	return site->host->bindings.count;
}

static struct vd_finding *found_rank(struct vd_verdict *v, const struct vd_rank_row *row,
				     enum vd_severity severity, const char *summary)
{
	vd_autofree char *subject = vd_format("rank %u", row->rank);
	struct vd_finding *f = vd_found_as(v, severity, VD_OBSERVED, subject, "%s", summary);

	vd_finding_add(&f->nodes, row->node);
	if (severity != VD_NOTE)
		vd_fix(f, VD_AT_JOB,
		       "Give the job two CPUs or more for each rank and leave the ranks unbound, "
		       "with srun --cpu-bind=none or mpirun --bind-to none. NCCL then binds its "
		       "threads near each GPU.");
	return f;
}

static void judge_rank(struct vd_verdict *v, const struct vd_rank_row *row)
{
	if (vd_is_false(row->near_gpu))
		vd_cite(found_rank(v, row, VD_WARNING,
				   "Ranks have no CPU near their GPU and its NIC."),
			"rank %u has CPUs %s; GPU %s is near %s", row->rank, row->cpus, row->gpu,
			row->gpu_cpus);
	if (row->crowd > 1 && row->cpu_count < VD_CPUS_PER_RANK * row->crowd)
		vd_cite(found_rank(v, row, VD_WARNING,
				   "Ranks overlap on too few CPUs, which starves NCCL's proxy "
				   "threads."),
			"%u ranks share CPUs %s", row->crowd, row->cpus);
	else if (row->cpu_count < VD_CPUS_PER_RANK)
		vd_cite(found_rank(v, row, VD_WARNING,
				   "Ranks have one CPU, which NCCL's proxy thread must share."),
			"rank %u has CPU %s", row->rank, row->cpus);
	else if (row->unbound && row->on_one_numa_node)
		return;
	else if (row->unbound)
		vd_cite(found_rank(v, row, VD_NOTE,
				   "Ranks are not bound. NCCL binds its own threads, but the "
				   "others may run far from the GPU."),
			"they may use all CPUs, %s", row->cpus);
	else if (row->overlaps.count)
		vd_cite(found_rank(v, row, VD_NOTE, "Ranks overlap, but have CPUs enough."),
			"CPUs %s are open to %zu ranks", row->cpus, row->overlaps.count + 1);
}

static bool check_ranks(struct vd_verdict *v)
{
	vd_for_each(row, &v->views->paths->ranks) {
		if (row->cpu_count)
			judge_rank(v, row);
		if (!row->near_gpu.known)
			vd_not_checked(v, "how far the CPUs are from the GPU: %s",
				       row->gpu ? "the machine gives the GPU no NUMA node" :
						  "the rank sees no GPU");
	}
	return v->views->paths->ranks.count > 0;
}

static bool check_quota(const struct vd_host *host, struct vd_verdict *v)
{
	const struct vd_machine *m = host->machine;
	bool judged = false;

	for (size_t i = 0; m->job && i < m->job->processes.count; i++) {
		const struct vd_job_process *process = &m->job->processes.at[i];
		int64_t throttled = process->throttled_periods.value;

		judged |= process->periods.known;
		if (throttled < LEAST_THROTTLED_PERIODS ||
		    (double)throttled < THROTTLED_SHARE * (double)process->periods.value)
			continue;

		struct vd_finding *f =
			vd_found(v, VD_MEASURED, m->name,
				 "The job uses up its CPU quota, and all its threads "
				 "then stop until the next period.");

		vd_cite(f, "%s: throttled in %lld of %lld periods, at a quota of %s CPUs", m->name,
			(long long)throttled, (long long)process->periods.value,
			process->quota_cpus.known ? vd_number_text(process->quota_cpus.value).text :
						    "?");
		vd_fix(f, VD_AT_JOB,
		       "Raise or remove the CPU limit (resources.limits.cpu, docker's --cpus), or "
		       "run fewer threads: OMP_NUM_THREADS and the data loader's workers.");
	}
	return judged || (m->job && vd_no_evidence(v, "the job's cgroup shows no cpu.stat here"));
}

const struct vd_cause vd_binding_causes[] = {
	{
		.cause = VD_CPU_BINDING,
		.id = "cpu-binding",
		.severity = VD_WARNING,
		.usual_loss = 0.3,
		.most_loss = 0.75,
		.steps = VD_AT_STEP(NCCL),
		.leads_to = { VD_BELOW_BASELINE },
		.title = "a rank is bound to too few CPUs, or to far ones",
		.meaning = "NCCL's proxy thread needs a core of its own near the GPU.",
		.look_alike = "A rank that is not bound at all.",
		.confirm = "The log's 'Setting affinity' lines, or taskset -p on a rank.",
		.fix = "Start the job with mpirun --bind-to none, or srun --cpu-bind=none and "
		       "enough CPUs.",
		.rules = VD_RULES({ VD_RULES_NCCL, .site = check_log },
				  { VD_RULES_BINDING, .whole = check_ranks }),
	},
	{
		.cause = VD_CPU_THROTTLED,
		.id = "cpu-throttled",
		.severity = VD_WARNING,
		.usual_loss = 0.3,
		.steps = VD_NO_STEPS,
		.leads_to = { VD_RANK_BEHIND, VD_BELOW_BASELINE },
		.title = "the job's CPU quota stops its threads",
		.meaning =
			"A cgroup that has used its quota stands still for the rest of the period, "
			"NCCL's proxy threads included, and the other nodes wait.",
		.look_alike = "A count of throttled periods that does not grow.",
		.confirm = "nr_throttled in the cgroup's cpu.stat grows while the job runs.",
		.fix = "Raise or remove the container's CPU limit, or run fewer threads.",
		.needs = "needs a running job; run vmdiag job beside it",
		.rules = VD_RULES({ VD_RULES_JOB, .host = check_quota }),
	},
	{ 0 },
};
