#include "cluster/slurm.h"

static bool has_option(const struct vd_strings *words, const char *start)
{
	vd_for_each(word, words) {
		if (vd_starts(*word, start))
			return true;
	}
	return false;
}

/* The job's own per-task settings would cut the agent down to one rank's CPUs and GPU. */
static void unset_task_shape(struct vd_strings *words)
{
	static const char *const names[] = {
		"SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK",   "SLURM_TRES_PER_TASK",
		"SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND",
		"SLURM_TRES_BIND",     "SLURM_EXACT",	       "SLURM_EXCLUSIVE",
		"SLURM_HINT",	       "SLURM_UNBUFFEREDIO",   "SLURM_STDOUTMODE",
	};

	for (size_t i = 0; i < VD_COUNT(names); i++) {
		if (!getenv(names[i]))
			continue;
		if (!words->count)
			vd_strings_add(words, "env");
		vd_strings_add(words, "-u");
		vd_strings_add(words, names[i]);
	}
}

/* Those of srun and Pyxis that salloc does not take, or does not hand on to the step. */
static bool is_step_option(const char *word)
{
	static const char *const starts[] = {
		"--accel-bind",	  "--bcast",	    "--chdir",	      "--container", "--cpu-bind",
		"--cpu_bind",	  "--epilog",	    "--export",	      "--gpu-bind",  "--mem-bind",
		"--mpi",	  "--no-container", "--preserve-env", "--prolog",    "--propagate",
		"--slurmd-debug", "--task-",	    "--overlap",
	};

	for (size_t i = 0; i < VD_COUNT(starts); i++) {
		if (vd_starts(word, starts[i]))
			return true;
	}
	return false;
}

/* A word that is no option is the value of the one before it. */
static void sort_args(const struct vd_strings *args, struct vd_strings *job,
		      struct vd_strings *step)
{
	struct vd_strings *into = job;

	vd_for_each(word, args) {
		if (vd_starts(*word, "-"))
			into = is_step_option(*word) ? step : job;
		vd_strings_add(into, *word);
	}
}

static void add_all(struct vd_strings *words, const struct vd_strings *more)
{
	vd_for_each(word, more)
		vd_strings_add(words, *word);
}

/*
 * srun alone cannot do this. Without --exclusive its job gets one CPU a node; with it, the job gets
 * all and the task still one, since the option also implies --exact (seen in Slurm 22.05).
 */
static void allocate_whole_nodes(struct vd_strings *words, size_t node_count,
				 const struct vd_strings *args)
{
	vd_strings_add(words, "salloc");
	vd_strings_addf(words, "--nodes=%zu", node_count);
	vd_strings_split(words, "--job-name=vmdiag --no-kill", " ");
	if (!has_option(args, "--oversubscribe"))
		vd_strings_add(words, "--exclusive");
	if (!has_option(args, "--mem=") && !has_option(args, "--mem-per") &&
	    !vd_strings_has(args, "--mem"))
		vd_strings_add(words, "--mem=0");
	add_all(words, args);
}

void vd_slurm_command(struct vd_strings *words, size_t node_count, const struct vd_strings *args)
{
	vd_autostrings struct vd_strings job = { 0 }, step = { 0 };

	unset_task_shape(words);
	if (getenv("SLURM_JOB_ID") || has_option(args, "--jobid")) {
		add_all(&step, args);
	} else {
		sort_args(args, &job, &step);
		allocate_whole_nodes(words, node_count, &job);
	}
	vd_strings_add(words, "srun");
	vd_strings_addf(words, "--nodes=%zu", node_count);
	vd_strings_addf(words, "--ntasks=%zu", node_count);
	vd_strings_split(words,
			 "--ntasks-per-node=1 --overlap --cpu-bind=none --mpi=none --label "
			 "--input=all --kill-on-bad-exit=0 --wait=0 --no-kill",
			 " ");
	add_all(words, &step);
}

bool vd_slurm_pulls_image(const struct vd_strings *args)
{
	return has_option(args, "--container-image");
}
