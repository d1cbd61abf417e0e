/* PLACEHOLDER */
#include "run/jobs.h"

const struct vd_verb vd_gpu_verbs[] = {
	{ 0 },
};
