/* What the environment says of the job that started this process as one of its ranks. */
#ifndef VD_CLUSTER_RANKS_H
#define VD_CLUSTER_RANKS_H

#include "base/schema.h"

enum vd_starter {
	VD_BY_NONE,
	VD_BY_TORCHRUN,
	VD_BY_OPEN_MPI,
	VD_BY_MPICH,
	VD_BY_SRUN,
	VD_BY_VARIABLES, /* only RANK and WORLD_SIZE tell of it, as in a Kubernetes job */
};

/* The names of the variables that a launcher sets. */
struct vd_rank_variables {
	const char *launcher;
	const char *sign; /* only this launcher sets it */
	const char *count, *rank, *local_rank, *local_count;
	const char *job[2];
};
extern const struct vd_rank_variables vd_rank_variables[];

/* From the value of `local_count`. Slurm gives every node's, as "8(x3),4", and the others one. */
size_t vd_ranks_on_node(const char *counts, size_t node);

struct vd_ranks_of_job {
	enum vd_starter starter;
	const char *launcher; /* its name, for the user */
	size_t count; /* 0 where there is no such job */
	size_t rank;
	struct vd_int local_rank;
	size_t local_count; /* the ranks on this node; 0 if the launcher does not tell it */
};

struct vd_ranks_of_job vd_ranks_around(void);
/* The same on each rank of this job, and as far as the launcher allows, on no other job's. */
char *vd_ranks_job_id(const struct vd_ranks_of_job *ranks) VD_NONNULL_RESULT;
/* The same on the ranks that the launcher put on one node, and on no others; or NULL. */
char *vd_ranks_node_id(const struct vd_ranks_of_job *ranks);

/* The machine's host name. In a pod, that is the pod's name. */
char *vd_own_host_name(void) VD_NONNULL_RESULT;
/* The same, but a pod that is told its Kubernetes node in NODE_NAME gives that. */
char *vd_own_node_name(void) VD_NONNULL_RESULT;

#endif
