/* Whether srun or mpirun started this process as one of many. */
#ifndef VD_CLUSTER_RANKS_H
#define VD_CLUSTER_RANKS_H

#include "base/memory.h"

struct vd_ranks_of_job {
	const char *launcher; /* "srun" or "mpirun" */
	size_t count; /* 0 where there is no such job */
	size_t rank;
	size_t node_count; /* 0 where Slurm does not tell it */
};

struct vd_ranks_of_job vd_ranks_around(void);

#endif
