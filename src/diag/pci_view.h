/* PLACEHOLDER */
#ifndef VD_DIAG_PCI_VIEW_H
#define VD_DIAG_PCI_VIEW_H

#include "base/schema.h"
#include "diag/pci_role.h"

struct vd_pci_view {
	char *pci_source;
};
VD_DECLARE(vd_pci_view)

struct vd_views;

/* Never NULL. Of `earlier`, only the views above this one in struct vd_views exist yet. */
struct vd_pci_view *vd_pci_view_new(const struct vd_evidence *evidence,
				    const struct vd_views *earlier);

#endif
