/* PLACEHOLDER */
#include "run/jobs.h"

const struct vd_verb vd_nccl_verbs[] = {
	{ 0 },
};
