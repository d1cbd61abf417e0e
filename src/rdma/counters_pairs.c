/*
 * Pairs up a machine's snapshots. Two that merely name the same NIC may come from different nodes,
 * so they pair only where their order is known: the user gave it, they carry their time, or one
 * file holds both.
 */
#include "rdma/counters_kinds.h"

#include "base/map.h"

struct end {
	const struct vd_series *series;
	int64_t value;
	bool unfinished;
};

/* One counter's first and last readings. */
struct reading {
	size_t nic;
	const char *counter;
	struct end first, last;
};

struct pairs {
	struct vd_series joined; /* its NICs, at first without counters */
	struct vd_map nic_positions;
	VD_ARRAY(struct reading) readings;
	struct vd_map reading_positions;
};

static int rank_of(const struct vd_series *series)
{
	return vd_same(series->step, VD_STEP_AFTER) - vd_same(series->step, VD_STEP_BEFORE);
}

static bool same_file(const struct vd_series *a, const struct vd_series *b)
{
	const char *colon = a->source ? strrchr(a->source, ':') : NULL;

	return colon && b->source &&
	       strncmp(a->source, b->source, (size_t)(colon - a->source) + 1) == 0;
}

static struct vd_real seconds_between(const struct vd_series *a, const struct vd_series *b)
{
	if (a->boot && vd_same(a->boot, b->boot) && a->start_monotonic_s.known &&
	    b->start_monotonic_s.known)
		return vd_real(b->start_monotonic_s.value - a->start_monotonic_s.value);
	if (a->start_unix_s.known && b->start_unix_s.known)
		return vd_real(b->start_unix_s.value - a->start_unix_s.value);
	return (struct vd_real){ 0 };
}

/* Whether b, which was met later than a, was taken after it (1), before it (-1), or who knows. */
static int order_of(const struct vd_series *a, const struct vd_series *b)
{
	struct vd_real apart_s = seconds_between(a, b);

	if (rank_of(a) || rank_of(b))
		return (rank_of(b) - rank_of(a)) / 2;
	if (apart_s.known)
		return (apart_s.value > 0) - (apart_s.value < 0);
	return a != b && same_file(a, b);
}

static void add_reading(struct pairs *pairs, size_t nic, const struct vd_counter *counter,
			const struct end *end)
{
	vd_autofree char *key = vd_format("%zu %s", nic, counter->name);
	size_t position;

	if (!vd_map_get(&pairs->reading_positions, key, &position)) {
		vd_map_put(&pairs->reading_positions, key, pairs->readings.count);
		*vd_push(&pairs->readings) = (struct reading){ nic, counter->name, *end, *end };
		return;
	}

	struct reading *reading = &pairs->readings.at[position];

	/* A snapshot that the user labelled takes the place of those that they did not. */
	if (rank_of(end->series) && !rank_of(reading->first.series))
		reading->first = reading->last = *end;
	else if (order_of(reading->last.series, end->series) > 0)
		reading->last = *end;
	else if (order_of(reading->first.series, end->series) < 0)
		reading->first = *end;
}

static void add_snapshot(struct pairs *pairs, const struct vd_series *series)
{
	vd_for_each(nic, &series->nics) {
		size_t position = pairs->joined.nics.count;

		if (!vd_map_get(&pairs->nic_positions, nic->name, &position)) {
			struct vd_nic_counters *joined = vd_push(&pairs->joined.nics);

			joined->name = vd_copy(nic->name);
			joined->netdev = vd_copy(nic->netdev);
			vd_map_put(&pairs->nic_positions, nic->name, position);
		}
		vd_for_each(counter, &nic->counters) {
			struct end end = { series, vd_counter_at(counter, 0),
					   vd_same(counter->name, nic->last_unfinished) };

			add_reading(pairs, position, counter, &end);
		}
	}
}

/* Where one file names its only interface and the other does not, they are the same one. */
static void name_the_unnamed(struct pairs *pairs, const struct vd_counter_facts *counters)
{
	const struct vd_nic_counters *named = NULL, *unnamed = NULL;

	vd_for_each(series, &counters->series) {
		vd_for_each(nic, &series->nics) {
			const struct vd_nic_counters **slot = nic->unnamed ? &unnamed : &named;

			if (!rank_of(series) || (!nic->unnamed && !nic->netdev))
				continue;
			if (*slot)
				return;
			*slot = nic;
		}
	}
	if (!named || !unnamed)
		return;
	vd_map_put(&pairs->nic_positions, named->name, 0);
	vd_map_put(&pairs->nic_positions, unnamed->name, 0);
	*vd_push(&pairs->joined.nics) =
		(struct vd_nic_counters){ .name = vd_copy(named->name),
					  .netdev = vd_copy(named->netdev) };
}

static void add_pair(const struct vd_nic_counters *nic, const struct reading *reading,
		     struct vd_growths *growths)
{
	const struct vd_series *first = reading->first.series, *last = reading->last.series;
	struct vd_real seconds = seconds_between(first, last);
	double times_s[] = { 0, seconds.value };
	vd_autofree char *source = first->source && last->source ?
					   vd_format("%s and %s", first->source, last->source) :
					   NULL;
	struct vd_series pair = { .source = source,
				  .times_s = { .at = times_s, .count = seconds.known ? 2 : 0 } };

	vd_series_growth(&pair, nic, 0, 1, vd_push(growths));
}

static bool is_paired(const struct reading *reading)
{
	return reading->first.series != reading->last.series;
}

static void add_counter(struct vd_nic_counters *nic, const struct reading *reading)
{
	struct vd_counter *counter = vd_push(&nic->counters);
	int64_t first = reading->first.value, last = reading->last.value;
	/* A number that lost a digit is a tenth of its true value at most. */
	bool first_cut = reading->first.unfinished && first && first <= last / 10;
	bool last_cut = reading->last.unfinished && last < first;

	counter->name = vd_copy(reading->counter);
	vd_counter_put(counter, 0, first_cut ? VD_NOT_READ : first);
	vd_counter_put(counter, 1, last_cut || !is_paired(reading) ? VD_NOT_READ : last);
}

static void add_pairs(struct pairs *pairs, struct vd_growths *growths)
{
	vd_autofree const struct reading **examples =
		vd_alloc(pairs->joined.nics.count + 1, sizeof(*examples));

	vd_for_each(reading, &pairs->readings) {
		if (!is_paired(reading) && !rank_of(reading->first.series))
			continue;
		add_counter(&pairs->joined.nics.at[reading->nic], reading);
		if (!examples[reading->nic] || !is_paired(examples[reading->nic]))
			examples[reading->nic] = reading;
	}
	for (size_t i = 0; i < pairs->joined.nics.count; i++) {
		if (examples[i])
			add_pair(&pairs->joined.nics.at[i], examples[i], growths);
	}
}

static void pair_snapshots(const struct vd_counter_facts *counters, struct vd_growths *growths)
{
	struct pairs pairs = { 0 };

	name_the_unnamed(&pairs, counters);
	vd_for_each(series, &counters->series) {
		if (vd_series_samples(series) == 1)
			add_snapshot(&pairs, series);
	}
	add_pairs(&pairs, growths);
	vd_struct_clear(&vd_series_type, &pairs.joined);
	vd_map_clear(&pairs.nic_positions);
	vd_map_clear(&pairs.reading_positions);
	free(pairs.readings.at);
}

void vd_counters_growth(const struct vd_counter_facts *counters, struct vd_growths *growths)
{
	size_t snapshots = 0;

	if (!counters)
		return;
	vd_for_each(series, &counters->series) {
		size_t last = vd_series_samples(series) - 1;

		snapshots += !last;
		for (size_t i = 0; last && i < series->nics.count; i++)
			vd_series_growth(series, &series->nics.at[i], 0, last, vd_push(growths));
	}
	if (snapshots > 1)
		pair_snapshots(counters, growths);
}
