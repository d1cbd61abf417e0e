/* PLACEHOLDER */
#include "run/jobs.h"

const struct vd_verb vd_counters_verbs[] = {
	{ 0 },
};
