/* PLACEHOLDER */
#include "run/jobs.h"

const struct vd_verb vd_capture_verbs[] = {
	{ 0 },
};
