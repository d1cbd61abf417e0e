/* Tells apart the reasons for which a flow's messages never arrived. Each failure has one. */
#ifndef VD_DIAG_VIEWS_RDMA_FAILURES_H
#define VD_DIAG_VIEWS_RDMA_FAILURES_H

#include "base/map.h"
#include "diag/views/rdma.h"

/* What all the runs together show of the fabric. */
struct vd_crossings {
	bool rails_work; /* some flow along a rail was measured */
	bool crossings_work; /* and some flow across rails */
	struct vd_map working_ends;
};

struct vd_crossings vd_crossings_of(const struct vd_evidence *evidence);
void vd_crossings_clear(struct vd_crossings *crossings);
#define vd_autocrossings __attribute__((cleanup(vd_crossings_clear)))

/* Whether some flow shows that NIC to work. */
bool vd_end_works(const struct vd_crossings *crossings, const struct vd_flow_end *end);

/* Whether the peer never answered, or stopped answering. */
bool vd_failure_is_silence(const struct vd_flow_row *row);
/* Whether that silence is explained by a GID that no router passes on. */
bool vd_failure_is_gid(const struct vd_flow_row *row);
bool vd_gid_cannot_be_routed(const struct vd_flow_end *end);
/* Whether it is explained by rails that do not reach each other. */
bool vd_failure_is_crossing(const struct vd_crossings *crossings, const struct vd_flow_row *row);
/* Whether GPU memory failed from the start, on a path that had just carried host memory. */
bool vd_failure_is_gpu_path(const struct vd_flow_row *row);

#endif
