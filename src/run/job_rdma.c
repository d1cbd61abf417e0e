/* PLACEHOLDER */
#include "run/jobs.h"

const struct vd_verb vd_rdma_verbs[] = {
	{ 0 },
};
