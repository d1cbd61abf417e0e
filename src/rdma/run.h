/* PLACEHOLDER */
#ifndef VD_RDMA_RUN_H
#define VD_RDMA_RUN_H

#include "base/schema.h"

struct vd_rdma_run {
	char *source;
};
VD_DECLARE(vd_rdma_run)

#endif
