/*
 * The data that flows carry. Each byte depends on the flow and on its place in the buffer, so
 * data that lands in the wrong place or in another flow's buffer is caught. No byte is zero: a
 * target starts as zeros, and so shows what never arrived.
 */
#ifndef VD_RDMA_PAYLOAD_H
#define VD_RDMA_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

struct vd_payload_tally {
	uint64_t good_bytes;
	uint64_t wrong_bytes; /* neither the pattern nor zero */
};

/* `offset` is the place of `bytes` in the whole buffer, and is a multiple of 8. */
void vd_payload_fill(void *bytes, size_t size, uint64_t key, uint64_t offset);

/* Adds to `tally`. */
void vd_payload_check(const void *bytes, size_t size, uint64_t key, uint64_t offset,
		      struct vd_payload_tally *tally);

#endif
