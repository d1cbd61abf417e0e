/* PLACEHOLDER */
#include "pci/facts.h"

static const struct vd_field fields[] = {
	VD_FIELD(struct vd_pci_facts, source),
	{ 0 },
};
const struct vd_type vd_pci_facts_type = VD_TYPE(struct vd_pci_facts, fields);

struct vd_pci_facts *vd_pci_collect(const char *root, struct vd_error *err)
{
	(void)root;
	(void)err;
	return vd_new(struct vd_pci_facts);
}
