/* A machine's tree as rows to draw, whether its PCI functions or NCCL's model give it. */
#ifndef VD_REPORTS_FIGURE_HOPS_H
#define VD_REPORTS_FIGURE_HOPS_H

#include "diag/result.h"

/* A device, and the port and link through which it hangs from an earlier row. */
struct vd_hop {
	unsigned depth; /* 0 for a NUMA node or a root complex */
	size_t parent;
	const char *port; /* its bus id; NULL where ports do not show */
	char *text;
	char *note; /* its link, or its twin on the host */
	struct vd_strings names; /* by which a finding may call the device */
};

/* Depth first. It borrows from the result. */
struct vd_hops VD_ARRAY_OF(struct vd_hop);

/* The GPUs and RDMA NICs, and what lies above them. */
void vd_hops_of_survey(struct vd_hops *hops, const struct vd_pci_survey *survey);
void vd_hops_of_topology(struct vd_hops *hops, const struct vd_topology *topology);
void vd_hops_clear(struct vd_hops *hops);

#endif
