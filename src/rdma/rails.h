/* Which NIC talks to which: rails across nodes, and pairs within one node. */
#ifndef VD_RDMA_RAILS_H
#define VD_RDMA_RAILS_H

#include "rdma/offer.h"

/*
 * Gives each NIC of `offer` the number of its counterpart in `model`, or VD_NO_RAIL. A subnet that
 * holds one NIC of each node decides; the rest go by their place in the machine. Names count last.
 */
void vd_rails_number(struct vd_offer *offer, const struct vd_offer *model);
/* NULL if the node has none on that rail. */
const struct vd_offered_nic *vd_rails_nic(const struct vd_offer *offer, int rail);

/* Keeps the part-th of `parts` blocks of the NICs, for agents that share one machine. */
void vd_rails_keep_share(struct vd_offer *offer, size_t part, size_t parts);

struct vd_nic_pair {
	const struct vd_offered_nic *a, *b;
};

struct vd_nic_pairs VD_ARRAY_OF(struct vd_nic_pair);

/*
 * Pairs a node's working NICs with each other, across cards where it can, since functions of one
 * port reach each other without the wire. A NIC that is left over comes last, with b NULL.
 */
struct vd_nic_pairs vd_rails_pair_within(const struct vd_offer *offer);

#endif
