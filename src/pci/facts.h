/* PLACEHOLDER */
#ifndef VD_PCI_FACTS_H
#define VD_PCI_FACTS_H

#include "base/schema.h"

struct vd_pci_facts {
	char *source;
};
VD_DECLARE(vd_pci_facts)

/* Passive and quick. root is "" on a live machine. NULL only if nothing could be read. */
struct vd_pci_facts *vd_pci_collect(const char *root, struct vd_error *err);

#endif
