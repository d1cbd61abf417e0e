/* Joins a guest's NICs and steps with its host's ports and counters. */
#ifndef VD_DIAG_VIEWS_COUNTERS_GUESTS_H
#define VD_DIAG_VIEWS_COUNTERS_GUESTS_H

#include "diag/views/counters.h"

/* By MAC or GUID, never by name or order. */
void vd_vfs_tie(const struct vd_evidence *evidence, struct vd_vf_ties *ties);
/* Adds to `rows` each step of a guest as the host's port saw it, and sets the ties' offsets. */
void vd_counters_line_up(const struct vd_evidence *evidence, struct vd_counters_view *view,
			 struct vd_growths *rows);

#endif
