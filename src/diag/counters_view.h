/* What each NIC's counters did in each step, and which host port lies behind a guest's VF. */
#ifndef VD_DIAG_COUNTERS_VIEW_H
#define VD_DIAG_COUNTERS_VIEW_H

#include "diag/evidence.h"

/* A guest's NIC, and the physical port that it is a function of. */
struct vd_vf_tie {
	char *guest;
	char *nic;
	char *host;
	char *host_nic; /* the port's name, or its netdev's where the host shows no RDMA device */
	char *host_netdev;
	struct vd_int vf_index;
	char *matched_by;
	/* Where the traffic lined the two series up: the host's wall clock less the guest's. */
	struct vd_real clock_offset_s;
};

struct vd_counters_view {
	struct vd_growths counters; /* machine by machine, each in the order of its steps */
	VD_ARRAY(struct vd_vf_tie) virtual_functions;
};
VD_DECLARE(vd_counters_view)

struct vd_views;

/* Never NULL. Of `earlier`, only the views above this one in struct vd_views exist yet. */
struct vd_counters_view *vd_counters_view_new(const struct vd_evidence *evidence,
					      const struct vd_views *earlier);

/* One machine's rows, borrowed from the view. */
struct vd_growths vd_counters_of(const struct vd_counters_view *view,
				 const struct vd_evidence *evidence,
				 const struct vd_machine *machine);
/* What a node's own counters of that NIC did in the last step of that name; else NULL. */
const struct vd_growth *vd_counters_find(const struct vd_counters_view *view, const char *node,
					 const char *nic, const char *step);

#endif
