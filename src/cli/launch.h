/* PLACEHOLDER. The options that choose nodes and a launcher. */
#ifndef VD_CLI_LAUNCH_H
#define VD_CLI_LAUNCH_H

#include "cli/options.h"
#include "cluster/cluster.h"

struct vd_launch_args {
	struct vd_launch launch;
	bool dry_run;
	bool force;
};

/* Offsets are into struct vd_launch_args. */
extern const struct vd_option vd_launch_options[];

#endif
