/* Works out what a live machine is. */
#ifndef VD_NODE_DETECT_ROLE_H
#define VD_NODE_DETECT_ROLE_H

#include "node/facts.h"

/* Sets role and role_reasons. `virtual_cpu` is CPUID's hypervisor bit, which only x86 has. */
void vd_node_detect_role(struct vd_node_facts *node, const char *root, struct vd_bool virtual_cpu);
/* Whether a PCI driver of that name holds its devices for a guest. */
bool vd_driver_passes_through(const char *driver);

#endif
