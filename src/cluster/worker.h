/* PLACEHOLDER. A worker's side: a fresh process that answers verbs, one at a time. */
#ifndef VD_CLUSTER_WORKER_H
#define VD_CLUSTER_WORKER_H

#include "base/schema.h"

struct vd_verb {
	const char *name; /* "rdma.prepare" */
	/* Returns the reply, or NULL and err. *state starts NULL and lasts as long as the worker.
	 */
	json_t *(*handle)(void **state, const json_t *request, struct vd_error *err);
};

#endif
