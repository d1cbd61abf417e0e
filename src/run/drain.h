/* Taking this node out of Slurm's service, which a HealthCheckProgram has to do itself. */
#ifndef VD_RUN_DRAIN_H
#define VD_RUN_DRAIN_H

#include "base/error.h"

/* Starts every reason that vmdiag gives, so that it can tell its own from an operator's. */
#define VD_DRAIN_PREFIX "vmdiag: "

/*
 * Drains the node through scontrol, unless it is out of service for someone else's reason or
 * for this very one. Returns 1 if it changed anything, 0 if not, and -1 on failure.
 */
int vd_drain_this_node(const char *reason, struct vd_error *err);

#endif
