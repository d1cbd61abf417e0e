/* The readers of trees and maps. Each _detect says whether a text is meant to be of its kind. */
#ifndef VD_TOPO_READ_H
#define VD_TOPO_READ_H

#include "topo/facts.h"

/* Also true of a graph file, so that the reader can say why it is of no use. */
bool vd_topo_nccl_detect(const char *text);
struct vd_topo_tree *vd_topo_nccl_read(const struct vd_text *text, struct vd_error *err);

bool vd_topo_hwloc_detect(const char *text);
struct vd_topo_tree *vd_topo_hwloc_read(const struct vd_text *text, struct vd_error *err);

/* nvidia-smi topo -m */
bool vd_topo_matrix_detect(const char *text);
struct vd_topo_tree *vd_topo_matrix_read(const struct vd_text *text, struct vd_error *err);

/* Two columns: a host's address, and the guest's address or NIC name. */
bool vd_topo_map_detect(const char *text);
int vd_topo_map_read(const struct vd_text *text, struct vd_topo_pairs *map, struct vd_error *err);

#endif
