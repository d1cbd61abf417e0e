#include "cluster/ranks.h"

#include "base/strings.h"

struct rank_variables {
	const char *launcher, *count, *rank;
};

/*
 * Open MPI comes first: in an allocation its daemons are tasks of an srun, whose variables its
 * ranks inherit. SLURM_NTASKS would not do, since a batch script has it too.
 */
static const struct rank_variables variables[] = {
	{ "mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK" },
	{ "mpirun", "MPI_LOCALNRANKS", "PMI_RANK" },
	{ "srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID" },
	{ "mpirun", "PMI_SIZE", "PMI_RANK" },
};

static size_t number_in(const char *variable)
{
	uint64_t value = 0;

	return vd_parse_u64(vd_or(getenv(variable), ""), &value) ? (size_t)value : 0;
}

struct vd_ranks_of_job vd_ranks_around(void)
{
	for (size_t i = 0; i < VD_COUNT(variables); i++) {
		const struct rank_variables *names = &variables[i];
		bool by_srun = vd_same(names->launcher, "srun");

		/* Under `srun --pty bash` only the first task has a user, who types the command. */
		if (!getenv(names->count) || !getenv(names->rank) ||
		    (by_srun && getenv("SLURM_PTY_PORT")))
			continue;
		return (struct vd_ranks_of_job){
			.launcher = names->launcher,
			.count = VD_MAX(number_in(names->count), number_in("PMI_SIZE")),
			.rank = number_in(names->rank),
			.node_count =
				number_in(by_srun ? "SLURM_STEP_NUM_NODES" : "SLURM_JOB_NUM_NODES"),
		};
	}
	return (struct vd_ranks_of_job){ 0 };
}
