/* What the reader and the writer of libvirt's XML must agree on. */
#ifndef VD_TOPO_LIBVIRT_H
#define VD_TOPO_LIBVIRT_H

#include "topo/domain.h"
#include "topo/xml.h"

/* A controller's `model`, by vd_topo_bus_kind. */
extern const char *const vd_libvirt_models[];

/* These take a child of <devices>. A domain's buses and hostdevs are in the elements' order. */
bool vd_libvirt_is_pci_controller(const xmlNode *device);
bool vd_libvirt_is_root(const xmlNode *controller);
bool vd_libvirt_is_hostdev(const xmlNode *device);
xmlNode *vd_libvirt_pci_address(const xmlNode *device);

#endif
