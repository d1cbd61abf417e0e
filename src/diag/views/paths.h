/* The other paths that data takes: transports side by side, storage, and where ranks run. */
#ifndef VD_DIAG_VIEWS_PATHS_H
#define VD_DIAG_VIEWS_PATHS_H

#include "model/model.h"

/* What the names of `transports`' RDMA runs start with. */
#define VD_TRANSPORT_STEP "transport-"

struct vd_transport_row {
	char *path; /* the sender's NIC or interface, or for GPUs the machine */
	char *transport; /* "tcp", "rdma-host", "rdma-gpu", "nvlink" or "gpu-pcie" */
	struct vd_real bound_gbps, unbound_gbps;
	struct vd_bool reachable;
	struct vd_int mtu_bytes; /* of IP along the path, or of RDMA */
	char *note;
};

/* Over all the nodes that measured it. */
struct vd_storage_row {
	char *pattern;
	unsigned nodes;
	struct vd_real gbytes_s;
	struct vd_real operations_s;
	char *slowest_node;
	struct vd_real slowest_share; /* of the median node */
	bool cached;
};

struct vd_rank_row {
	char *node;
	unsigned rank;
	char *cpus;
	unsigned cpu_count;
	char *numa_nodes; /* "0", or "0,1" */
	char *gpu;
	char *gpu_cpus; /* those near it */
	char *nic; /* the nearest to the GPU */
	bool unbound; /* it may use every CPU */
	bool on_one_numa_node; /* its machine has no other, so no CPU is far */
	struct vd_bool near_gpu; /* some of its CPUs are */
	struct vd_ints overlaps; /* the other ranks that may use some of its CPUs */
	unsigned crowd; /* the ranks that can run nowhere else, itself included */
};

struct vd_paths_view {
	VD_ARRAY(struct vd_transport_row) transports;
	VD_ARRAY(struct vd_storage_row) storage;
	VD_ARRAY(struct vd_rank_row) ranks;
};
VD_DECLARE(vd_paths_view)

struct vd_paths_view *vd_paths_view_new(const struct vd_model *model);
/* views/paths_ranks.c */
void vd_paths_add_ranks(struct vd_paths_view *view, const struct vd_host *host);

#endif
