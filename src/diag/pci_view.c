/* PLACEHOLDER */
#include "diag/pci_view.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_pci_view, pci_source),
	{ 0 },
};
const struct vd_type vd_pci_view_type = VD_TYPE(struct vd_pci_view, fields);

struct vd_pci_view *vd_pci_view_new(const struct vd_evidence *evidence,
				    const struct vd_views *earlier)
{
	(void)evidence;
	(void)earlier;
	return vd_new(struct vd_pci_view);
}
