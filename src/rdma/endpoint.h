/* One end of one flow: its buffer, its queue pairs, and what became of it. */
#ifndef VD_RDMA_ENDPOINT_H
#define VD_RDMA_ENDPOINT_H

#include "rdma/pump.h"
#include "rdma/region.h"

/* Each function does nothing to an endpoint whose outcome has a fault, and notes its own there. */
struct vd_endpoint {
	const struct vd_end_plan *plan;
	const struct vd_rdma_load *load;
	const struct vd_device *device;
	bool posts; /* it posts the work: the source, or in a READ the target */
	struct vd_region *region;
	struct vd_pump pump;
	struct vd_end_address address;
	struct vd_end_address peer;
	struct vd_end_outcome outcome;
	bool ready; /* connected, with no fault so far */
	bool ran;
	unsigned probe_bytes; /* of the probe in flight; 0 if none */
};

/* Fills a zeroed endpoint whose plan, load and device are set. Clear it whatever happens. */
void vd_endpoint_open(struct vd_endpoint *end, const struct vd_cuda *cuda);
void vd_endpoint_clear(struct vd_endpoint *end);

/* Connects straight to `peer`, as NCCL does. */
void vd_endpoint_connect(struct vd_endpoint *end);
/* Connects one lane along the path that rdma_cm found; `receive` and `send` are its attributes. */
int vd_endpoint_connect_lane(struct vd_endpoint *end, unsigned lane, struct ibv_qp_attr *receive,
			     struct ibv_qp_attr *send);
/* After every lane is connected. */
void vd_endpoint_connected(struct vd_endpoint *end);

/* Puts what the pump saw into the outcome, and halts the endpoint. */
void vd_endpoint_conclude(struct vd_endpoint *end);
/* At the target, once the other end has stopped. */
void vd_endpoint_verify(struct vd_endpoint *end);
/* Notes a failed completion. */
void vd_endpoint_fail(struct vd_endpoint *end, enum vd_fault_kind kind, enum ibv_wc_status status);
/* Ends what is still in flight, so that a dead flow sends nothing while others are measured. */
void vd_endpoint_halt(struct vd_endpoint *end);

#endif
