/* A verdict on one machine that a test describes in JSON, with ' standing for ". */
#ifndef VD_TESTS_GPU_VERDICT_H
#define VD_TESTS_GPU_VERDICT_H

#include "check.h"

struct judged {
	struct vd_evidence *evidence;
	struct vd_result *result;
};

/* `members` are those of a machine, without the braces. */
struct judged judge_machine(unsigned families, const char *members, ...) VD_PRINTF(2, 3);
void judged_clear(struct judged *judged);
#define autojudged __attribute__((cleanup(judged_clear))) struct judged

#endif
