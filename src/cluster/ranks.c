#include "cluster/ranks.h"

#include "base/file.h"

#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#define MAX_ANCESTORS 64

/*
 * The innermost launcher comes first: srun starts torchrun and mpirun, whose ranks inherit its
 * variables. SLURM_NTASKS would not do for srun, since a batch script has it too.
 */
const struct vd_rank_variables vd_rank_variables[] = {
	[VD_BY_TORCHRUN] = { "torchrun",
			     "LOCAL_WORLD_SIZE",
			     "WORLD_SIZE",
			     "RANK",
			     "LOCAL_RANK",
			     "LOCAL_WORLD_SIZE",
			     { "TORCHELASTIC_RUN_ID" } },
	[VD_BY_OPEN_MPI] = { "mpirun",
			     "OMPI_COMM_WORLD_SIZE",
			     "OMPI_COMM_WORLD_SIZE",
			     "OMPI_COMM_WORLD_RANK",
			     "OMPI_COMM_WORLD_LOCAL_RANK",
			     "OMPI_COMM_WORLD_LOCAL_SIZE",
			     { "PMIX_NAMESPACE" } },
	[VD_BY_MPICH] = { "mpiexec", "MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID",
			  "MPI_LOCALNRANKS" },
	[VD_BY_SRUN] = { "srun",
			 "SLURM_STEP_NUM_TASKS",
			 "SLURM_STEP_NUM_TASKS",
			 "SLURM_PROCID",
			 "SLURM_LOCALID",
			 "SLURM_STEP_TASKS_PER_NODE",
			 { "SLURM_JOB_ID", "SLURM_STEP_ID" } },
	[VD_BY_VARIABLES] = { "a job", "RANK", "WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE" },
};

static const char *text_in(const char *variable)
{
	return variable ? vd_or(getenv(variable), "") : "";
}

static struct vd_int number_in(const char *variable)
{
	uint64_t value = 0;

	return vd_parse_u64(text_in(variable), &value) && value <= INT32_MAX ? vd_int(value) :
									       (struct vd_int){ 0 };
}

size_t vd_ranks_on_node(const char *counts, size_t node)
{
	for (;;) {
		char *end;
		unsigned long count = strtoul(counts, &end, 10);
		unsigned long repeats = vd_starts(end, "(x") ? strtoul(end + 2, NULL, 10) : 1;

		counts = vd_after(end, ",");
		if (node < repeats || !counts)
			return count;
		node -= repeats;
	}
}

static bool descends_from_first_process(void)
{
	uint64_t pid = (uint64_t)getpid();

	for (int i = 0; i < MAX_ANCESTORS && pid > 1; i++) {
		vd_autofree char *status = vd_attr("/proc/%d/status", (int)pid);

		pid = strtoull(vd_or(vd_after(status, "\nPPid:"), "1"), NULL, 10);
	}
	return pid == 1;
}

/* `kubectl exec` gives a command the pod's variables, though the job did not start it. */
static bool is_visiting_a_pod(void)
{
	vd_autofree char *own = vd_format("RANK=%s", text_in("RANK"));
	vd_autofree char *pair = NULL;
	size_t capacity = 0;
	bool pod_has_it = false;
	FILE *variables = descends_from_first_process() ? NULL : fopen("/proc/1/environ", "re");

	while (variables && !pod_has_it && getdelim(&pair, &capacity, '\0', variables) > 0)
		pod_has_it = vd_same(pair, own);
	if (variables)
		fclose(variables);
	return pod_has_it;
}

static bool was_started_by(enum vd_starter starter)
{
	const struct vd_rank_variables *names = &vd_rank_variables[starter];

	if (!getenv(names->sign) || !getenv(names->count) || !getenv(names->rank))
		return false;
	if (starter == VD_BY_TORCHRUN)
		return getenv(names->local_rank);
	/* Under `srun --pty bash` only the first task has a user, who types the command. */
	if (starter == VD_BY_SRUN)
		return !getenv("SLURM_PTY_PORT") &&
		       (number_in(names->count).value > 1 || !getenv("RANK"));
	return starter != VD_BY_VARIABLES || !is_visiting_a_pod();
}

struct vd_ranks_of_job vd_ranks_around(void)
{
	for (enum vd_starter starter = VD_BY_TORCHRUN; starter <= VD_BY_VARIABLES; starter++) {
		const struct vd_rank_variables *names = &vd_rank_variables[starter];
		struct vd_int rank = number_in(names->rank);

		if (was_started_by(starter))
			return (struct vd_ranks_of_job){
				.starter = starter,
				.launcher = names->launcher,
				.count = (size_t)number_in(names->count).value,
				.rank = rank.known ? (size_t)rank.value : SIZE_MAX,
				.local_rank = number_in(names->local_rank),
				.local_count =
					vd_ranks_on_node(text_in(names->local_count),
							 (size_t)number_in("SLURM_NODEID").value),
			};
	}
	return (struct vd_ranks_of_job){ 0 };
}

char *vd_ranks_job_id(const struct vd_ranks_of_job *ranks)
{
	const char *const *job = vd_rank_variables[ranks->starter].job;

	return vd_format("%zu %s %s %s %s", ranks->count, text_in("MASTER_PORT"), text_in(job[0]),
			 text_in(job[1]), text_in("VMDIAG_JOB"));
}

char *vd_ranks_node_id(const struct vd_ranks_of_job *ranks)
{
	/* These may deal their ranks out in turn, so a rank's number does not tell its node. */
	if (ranks->starter == VD_BY_SRUN)
		return vd_copy(text_in("SLURM_NODEID"));
	if (ranks->starter == VD_BY_OPEN_MPI || ranks->starter == VD_BY_MPICH)
		return vd_own_host_name();
	return ranks->starter == VD_BY_TORCHRUN ?
		       vd_format("%zu", ranks->rank - (size_t)ranks->local_rank.value) :
		       NULL;
}

char *vd_own_host_name(void)
{
	char *name = vd_attr("%s/proc/sys/kernel/hostname", text_in("VMDIAG_ROOT"));
	struct utsname system = { 0 };

	if (name)
		return name;
	uname(&system);
	return vd_format("%s", system.nodename);
}

char *vd_own_node_name(void)
{
	/* Other programs, such as Jenkins, set NODE_NAME too. */
	if (getenv("KUBERNETES_SERVICE_HOST") && *text_in("NODE_NAME"))
		return vd_format("%s", text_in("NODE_NAME"));
	return vd_own_host_name();
}
