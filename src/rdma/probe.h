/*
 * Tries each path with a tiny message and then with packets of each MTU up to the flow's own. A
 * dead peer or a small hop then shows in seconds, where the transport's retries take half a minute.
 *
 * The target reads from the source, so the packets travel the way that the data will. A write
 * would too, but where the next hop refuses it, Soft-RoCE in Linux 6.1 can lock up the machine.
 */
#ifndef VD_RDMA_PROBE_H
#define VD_RDMA_PROBE_H

#include "rdma/endpoint.h"

/* Probes from all the targets at once. Every peer must be connected by now. */
void vd_probe_all(struct vd_endpoint *ends, size_t count);

#endif
