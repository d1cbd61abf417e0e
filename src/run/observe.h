/* Runs the user's command for a bug report, and gathers what NCCL and the NICs say meanwhile. */
#ifndef VD_RUN_OBSERVE_H
#define VD_RUN_OBSERVE_H

#include "model/evidence.h"

struct vd_observation {
	const struct vd_strings *command;
	const char *folder; /* a whole path; it gets NCCL's logs and the command's output */
	bool output_to_stderr;

	int status; /* the command's */
	int write_error; /* the errno for which its output could not be passed on, or 0 */
	struct vd_strings logs; /* the paths of NCCL's */
	char *output; /* the path */
};

/* Fails only if the command could not be started. */
int vd_observe(struct vd_observation *observation, struct vd_evidence *evidence,
	       struct vd_error *err);
/* Gives its folder that name if NCCL's logs are in it, and says whether it did. */
bool vd_observation_keep_logs(const struct vd_observation *observation, const char *folder);
/* Deletes the files in its folder, and the folder. */
void vd_observation_clear(struct vd_observation *observation);

#endif
