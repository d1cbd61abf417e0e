/*
 * An agent: the leader's one process on a node. It speaks over its standard streams, and only
 * routes and supervises, so that nothing a driver does can keep it from answering.
 */
#ifndef VD_CLUSTER_AGENT_H
#define VD_CLUSTER_AGENT_H

#include "base/schema.h"

struct vd_agent_options {
	struct vd_int node; /* its address; under srun, the task's number */
	unsigned timeout_ms; /* the leader's node timeout */
	bool shipped;
	bool patient; /* the leader is its parent, whose death the kernel tells it of */
};

/* Serves until the input ends, the leader says so, or the leader falls silent. */
int vd_agent_serve(const struct vd_agent_options *options, struct vd_error *err);

#endif
