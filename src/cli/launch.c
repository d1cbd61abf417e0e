/* PLACEHOLDER */
#include "cli/launch.h"

const struct vd_option vd_launch_options[] = {
	VD_UINT("nodes", "N", struct vd_launch_args, launch.node_count, 1, 65536, "how many nodes",
		.letter = 'N'),
	{ 0 },
};
