/* The second half of the topology view: from sources, hosts and maps to models and predictions. */
#ifndef VD_DIAG_VIEWS_TOPO_SETTLE_H
#define VD_DIAG_VIEWS_TOPO_SETTLE_H

#include "diag/views/topo.h"

void vd_topo_settle(struct vd_topo_view *view, const struct vd_evidence *evidence);

#endif
