/* PLACEHOLDER. The leader's side: one agent on each node, and any number of workers under each. */
#ifndef VD_CLUSTER_CLUSTER_H
#define VD_CLUSTER_CLUSTER_H

#include "base/progress.h"
#include "base/settings.h"

/* All zero means one agent on this machine. */
struct vd_launch {
	unsigned node_count;
	bool local;
};

struct vd_cluster;
struct vd_worker;

struct vd_cluster *vd_cluster_new(const struct vd_launch *launch,
				  const struct vd_progress *progress, struct vd_error *err);
void vd_cluster_free(struct vd_cluster *cluster);
VD_AUTO(vd_cluster)
size_t vd_cluster_size(const struct vd_cluster *cluster);
const char *vd_cluster_name(const struct vd_cluster *cluster, size_t node);
bool vd_cluster_alive(const struct vd_cluster *cluster, size_t node);
/* Until every request sent has its reply or has failed; -1 on Ctrl-C. */
int vd_cluster_wait(struct vd_cluster *cluster, struct vd_error *err);

struct vd_worker *vd_worker_new(struct vd_cluster *cluster, size_t node,
				const struct vd_settings *env);
/* Takes over the request. */
void vd_worker_send(struct vd_worker *worker, const char *verb, json_t *request, int timeout_ms);
/* Waits for the reply if need be; the caller owns it. */
json_t *vd_worker_reply(struct vd_worker *worker, struct vd_error *err);
void vd_worker_free(struct vd_worker *worker);

#endif
