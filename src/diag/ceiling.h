/* What a node's NICs can carry together, from its own hardware. */
#ifndef VD_DIAG_CEILING_H
#define VD_DIAG_CEILING_H

#include "diag/evidence.h"

/* Payload, each way. Both are unknown if the rate of any of the NICs is. */
struct vd_ceiling {
	/* As the ports and links stand. Functions of one port or card share its rate or its link.
	 */
	struct vd_real gbps;
	/* If every port were up, as fast as the fastest, at full MTU and on a fully trained link.
	 */
	struct vd_real best_gbps;
	size_t nic_count;
};

/* Of the ports with these names, or for NULL of the machine's rails. */
struct vd_ceiling vd_machine_ceiling(const struct vd_evidence *evidence,
				     const struct vd_machine *machine,
				     const struct vd_strings *nics);

#endif
