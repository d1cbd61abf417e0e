/* What a machine is, from what the user said of it and from its facts. */
#ifndef VD_DIAG_PCI_ROLE_H
#define VD_DIAG_PCI_ROLE_H

#include "diag/evidence.h"

/* Unknown unless something tells: a file never shows that a machine is bare metal. */
enum vd_role vd_machine_role(const struct vd_machine *m);
/* The same, adding the reasons. */
enum vd_role vd_machine_role_why(const struct vd_machine *m, struct vd_strings *reasons);

#endif
