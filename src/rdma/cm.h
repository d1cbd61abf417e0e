/*
 * Connecting through librdmacm, which is loaded when first needed. It only finds the path and
 * carries the handshake: the queue pairs stay the endpoints' own, so all else is the same as with
 * a direct exchange.
 */
#ifndef VD_RDMA_CM_H
#define VD_RDMA_CM_H

#include "rdma/endpoint.h"

struct vd_cm;

struct vd_cm *vd_cm_new(struct vd_error *err);
/* Before the endpoints are cleared. */
void vd_cm_free(struct vd_cm *cm);

/* Lets an endpoint that does not post listen on its NIC's IP address, and adds that to its own. */
void vd_cm_listen(struct vd_cm *cm, struct vd_endpoint *end);
/* Connects and accepts for all the endpoints at once, while their peers do the same. */
void vd_cm_connect(struct vd_cm *cm, struct vd_endpoint *ends, size_t count);

#endif
