/* PLACEHOLDER */
#ifndef VD_DIAG_COUNTERS_VIEW_H
#define VD_DIAG_COUNTERS_VIEW_H

#include "base/schema.h"
#include "diag/evidence.h"

struct vd_counters_view {
	char *counters_source;
};
VD_DECLARE(vd_counters_view)

struct vd_views;

/* Never NULL. Of `earlier`, only the views above this one in struct vd_views exist yet. */
struct vd_counters_view *vd_counters_view_new(const struct vd_evidence *evidence,
					      const struct vd_views *earlier);

#endif
