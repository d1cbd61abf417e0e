#include "rdma/meter.h"

#include <math.h>

void vd_meter_start(struct vd_meter *meter, const struct vd_window *window, uint64_t now_ns)
{
	*meter = (struct vd_meter){
		.settled.ns = now_ns,
		.last.ns = now_ns,
		.next_edge_ns = window->start_ns,
		.window = *window,
	};
}

void vd_meter_cross_edges(struct vd_meter *meter)
{
	struct vd_mark from = meter->settled, to = meter->last;

	while (to.ns >= meter->next_edge_ns) {
		double share = 0;

		if (meter->next_edge_ns > from.ns)
			share = (double)(meter->next_edge_ns - from.ns) / (double)(to.ns - from.ns);
		meter->count_at_edge[meter->edges++] =
			(double)from.count + (double)(to.count - from.count) * share;
		if (meter->edges > meter->window.intervals)
			meter->next_edge_ns = UINT64_MAX;
		else
			meter->next_edge_ns += meter->window.interval_ns;
	}
}

static double count_at(const struct vd_meter *meter, unsigned edge)
{
	return edge < meter->edges ? meter->count_at_edge[edge] : (double)meter->last.count;
}

double vd_meter_interval(const struct vd_meter *meter, unsigned interval)
{
	return count_at(meter, interval + 1) - count_at(meter, interval);
}

#define SUB_BUCKETS (1U << VD_HISTOGRAM_SUB_BITS)

static unsigned bucket_of(uint64_t time_ns)
{
	if (time_ns < SUB_BUCKETS)
		return (unsigned)time_ns;

	unsigned shift = 63 - (unsigned)__builtin_clzll(time_ns) - VD_HISTOGRAM_SUB_BITS;

	return shift * SUB_BUCKETS + (unsigned)(time_ns >> shift);
}

static uint64_t middle_of(unsigned bucket)
{
	if (bucket < SUB_BUCKETS)
		return bucket;

	unsigned shift = bucket / SUB_BUCKETS - 1;

	return ((uint64_t)(bucket - shift * SUB_BUCKETS) << shift) + (UINT64_C(1) << shift) / 2;
}

void vd_histogram_add(struct vd_histogram *histogram, uint64_t time_ns)
{
	if (!histogram->samples++ || time_ns < histogram->min_ns)
		histogram->min_ns = time_ns;
	if (time_ns > histogram->max_ns)
		histogram->max_ns = time_ns;
	histogram->buckets[bucket_of(time_ns)]++;
}

uint64_t vd_histogram_percentile_ns(const struct vd_histogram *histogram, double percent)
{
	uint64_t rank = (uint64_t)ceil((double)histogram->samples * percent / 100);
	uint64_t seen = histogram->buckets[0];
	unsigned bucket = 0;

	while (seen < rank && bucket + 1 < VD_HISTOGRAM_BUCKETS)
		seen += histogram->buckets[++bucket];

	uint64_t time_ns = middle_of(bucket);

	if (time_ns < histogram->min_ns)
		return histogram->min_ns;
	return time_ns > histogram->max_ns ? histogram->max_ns : time_ns;
}
