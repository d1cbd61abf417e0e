/* What each vendor's counter means. */
#ifndef VD_RDMA_COUNTERS_KINDS_H
#define VD_RDMA_COUNTERS_KINDS_H

#include "rdma/counters.h"

#define VD_TOTAL(member) (offsetof(struct vd_totals, member) / sizeof(struct vd_int))
#define VD_TOTAL_COUNT (sizeof(struct vd_totals) / sizeof(struct vd_int))
#define VD_COUNTER_GROUPS 4

struct vd_counter_kind {
	const char *name; /* '#' stands for a priority */
	size_t total; /* VD_TOTAL() of what it counts, or VD_TOTAL_COUNT for nothing */
	/*
	 * Counters of one group count different events and are added. Groups are different views of
	 * the same events, so the largest one holds. In group 0 each counter is a view of its own.
	 */
	int group;
	size_t also; /* a second total, to which it is added in the same group; 0 for none */
	bool words; /* counts four bytes at a time */
	bool gauge;
	bool wraps; /* at 32 bits */
	int64_t sticks_at;
};

/*
 * By the name with its source. Sets *priority, where given, to the name's or to -1. Evidence keeps
 * only counters that have a kind: ethtool lists thousands that no rule has a use for.
 */
const struct vd_counter_kind *vd_counter_kind(const char *name, int *priority);
bool vd_counter_is_trouble(const struct vd_counter_kind *kind);
int64_t vd_counter_at(const struct vd_counter *counter, size_t sample);
/* Sets the value of the newest sample. */
void vd_counter_put(struct vd_counter *counter, size_t sample, int64_t value);

#endif
