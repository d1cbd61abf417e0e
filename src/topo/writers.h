/* The writers behind vd_topo_emit(). Each gives the text without the notes, or NULL. */
#ifndef VD_TOPO_WRITERS_H
#define VD_TOPO_WRITERS_H

#include "topo/emit.h"
#include "topo/layout.h"

char *vd_topo_write_nccl(const struct vd_topo_repair *repair, struct vd_strings *notes,
			 struct vd_error *err);
/* A definition with nothing but the domain's size and host devices, for vd_topo_libvirt_read(). */
char *vd_topo_bare_libvirt(const struct vd_topo_domain *domain) VD_NONNULL_RESULT;
/* Both change the domain's `definition`. Without one, QEMU's options are written alone. */
char *vd_topo_write_libvirt(const struct vd_topo_domain *domain,
			    const struct vd_topo_layout *layout, struct vd_error *err);
char *vd_topo_write_qemu(const struct vd_topo_domain *domain, const struct vd_topo_layout *layout,
			 struct vd_strings *notes) VD_NONNULL_RESULT;

#endif
