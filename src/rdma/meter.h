/*
 * Turns completions into bytes per interval, and into latency percentiles.
 *
 * A completion reports a whole chain of messages at once, so counting completions in an interval
 * is wrong by up to a chain at each edge. The meter instead takes the bytes to have moved evenly
 * between two completions, and reads that line at each edge. Completions that come in a burst after
 * a gap count as one: their acknowledgements were held up behind the other direction's data, while
 * the bytes kept moving.
 */
#ifndef VD_RDMA_METER_H
#define VD_RDMA_METER_H

#include <stdint.h>
#include <time.h>

#define VD_MAX_INTERVALS 120

/* Inline and in whole nanoseconds, because the hot loop reads it. */
static inline uint64_t vd_meter_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

struct vd_window {
	uint64_t start_ns;
	uint64_t interval_ns;
	unsigned intervals; /* at most VD_MAX_INTERVALS */
};

static inline uint64_t vd_window_end_ns(const struct vd_window *window)
{
	return window->start_ns + window->intervals * window->interval_ns;
}

/* So many messages in all had completed by then. */
struct vd_mark {
	uint64_t ns;
	uint64_t count;
};

struct vd_meter {
	struct vd_mark settled; /* the end of the last burst that is over */
	struct vd_mark last;
	uint64_t burst_ends_ns;
	uint64_t next_edge_ns;
	unsigned edges;
	struct vd_window window;
	double count_at_edge[VD_MAX_INTERVALS + 1];
};

/* A burst lasts for this part of the gap before it, so a real stall still reads as a ninth. */
#define VD_GAP_PER_BURST 8

/* `now_ns` is when traffic starts, no later than the window. */
void vd_meter_start(struct vd_meter *meter, const struct vd_window *window, uint64_t now_ns);

/* Reads the edges up to the last completion. Call it once more after the very last. */
void vd_meter_cross_edges(struct vd_meter *meter);

static inline void vd_meter_note(struct vd_meter *meter, uint64_t now_ns, uint64_t count)
{
	if (now_ns > meter->burst_ends_ns) {
		if (meter->last.ns >= meter->next_edge_ns)
			vd_meter_cross_edges(meter);
		meter->settled = meter->last;
		meter->burst_ends_ns = now_ns + (now_ns - meter->last.ns) / VD_GAP_PER_BURST;
	}
	meter->last = (struct vd_mark){ now_ns, count };
}

/* Messages moved in one interval. Nothing moved after the last completion. */
double vd_meter_interval(const struct vd_meter *meter, unsigned interval);

/* 128 buckets for each power of two keep a percentile within 1% of the true one. */
#define VD_HISTOGRAM_SUB_BITS 7
#define VD_HISTOGRAM_BUCKETS ((64 - VD_HISTOGRAM_SUB_BITS + 1) << VD_HISTOGRAM_SUB_BITS)

/* All zero is an empty histogram. */
struct vd_histogram {
	uint64_t samples;
	uint64_t min_ns;
	uint64_t max_ns;
	uint64_t buckets[VD_HISTOGRAM_BUCKETS];
};

void vd_histogram_add(struct vd_histogram *histogram, uint64_t time_ns);

/* The time that `percent` of the samples do not exceed. The histogram must not be empty. */
uint64_t vd_histogram_percentile_ns(const struct vd_histogram *histogram, double percent);

#endif
