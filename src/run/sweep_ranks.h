/* The workers of a sweep: where they run, and one launch of a process for each rank. */
#ifndef VD_RUN_SWEEP_RANKS_H
#define VD_RUN_SWEEP_RANKS_H

#include "nccl/bench.h"
#include "run/jobs/nccl.h"
#include "run/sweep.h"

struct vd_rank_place {
	size_t node; /* in the cluster */
	unsigned device;
	char *cpus;
};

struct vd_sweep_site {
	struct vd_cluster *cluster;
	struct vd_evidence *evidence;
	const struct vd_sweep_limits *limits;
	struct vd_settings env; /* what every worker is given */
	VD_ARRAY(struct vd_rank_place) places; /* by rank */
	unsigned ranks_per_machine; /* the most */
};

/*
 * Finds the GPUs and NCCL on the nodes. It notes them in a new sweep, and refuses to continue one
 * that was begun on others. Nodes that have neither are left out, and listed as skipped.
 */
int vd_sweep_site_open(struct vd_sweep_site *site, struct vd_sweep *sweep, int timeout_ms,
		       struct vd_error *err);
void vd_sweep_site_clear(struct vd_sweep_site *site);

struct vd_ranks {
	const struct vd_sweep_site *site;
	struct vd_worker **workers; /* by rank; NULL once stopped */
	struct vd_error failure; /* the first; after it the calls below do nothing and give -1 */
	char *failed_node;
};

/*
 * Starting has three steps so that launches can take each side by side: _start and _join do not
 * wait for their own work, and _wait returns when every rank has joined and is idle.
 */
void vd_ranks_start(struct vd_ranks *ranks, const struct vd_sweep_site *site,
		    const struct vd_settings *setting, int timeout_ms);
void vd_ranks_join(struct vd_ranks *ranks, int timeout_ms);
int vd_ranks_wait(struct vd_ranks *ranks);

/* How much more the ranks' machines could hold. */
struct vd_sweep_room {
	uint64_t gpu_free_bytes; /* on the fullest GPU */
	unsigned launches; /* idle ones like this, beside one that measures */
};

/*
 * Runs the task, and sets the run's times, iterations, log and counters; on wrong values also its
 * outcome. With `keep_counters` the raw counters go into the evidence too, for the rules.
 */
int vd_ranks_measure(struct vd_ranks *ranks, const struct vd_bench_task *task, int timeout_ms,
		     bool keep_counters, struct vd_sweep_run *run, struct vd_sweep_room *room);
/* Adds the logs of the ranks that can still answer to the evidence, as one job. */
void vd_ranks_keep_log(struct vd_ranks *ranks, const struct vd_sweep *sweep);
/* Kills the workers, without waiting. It may be called again. */
void vd_ranks_stop(struct vd_ranks *ranks);

#endif
