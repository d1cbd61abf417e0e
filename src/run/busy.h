/* Keeps a measurement off nodes on which a job is running. */
#ifndef VD_RUN_BUSY_H
#define VD_RUN_BUSY_H

#include "cluster/cluster.h"

enum vd_uses {
	VD_USES_PORTS = 1 << 0,
	VD_USES_GPUS = 1 << 1,
};

/*
 * Fails, naming the nodes and what it saw, if a job uses any of `uses`. What cannot be read counts
 * as idle. A link_rate_gbps above 0 stands in for the ports' rate.
 */
int vd_busy_check(struct vd_cluster *cluster, unsigned uses, double link_rate_gbps,
		  struct vd_error *err);

#endif
