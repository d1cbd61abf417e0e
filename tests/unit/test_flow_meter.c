/* The engine's arithmetic: rates per interval, percentiles, and the check of the data. */
#include "../support/check.h"

#include "rdma/meter.h"
#include "rdma/payload.h"

#define MS UINT64_C(1000000)

static const struct vd_window window = { .start_ns = 500 * MS,
					 .interval_ns = 250 * MS,
					 .intervals = 8 };

TEST(coarse_completions_give_the_true_rate_in_every_interval)
{
	struct vd_meter meter;

	vd_meter_start(&meter, &window, 0);
	for (uint64_t i = 1; i <= 15; i++)
		vd_meter_note(&meter, i * 180 * MS, i * 18);
	vd_meter_cross_edges(&meter);
	for (unsigned i = 0; i < window.intervals; i++)
		assert_near(vd_meter_interval(&meter, i), 25, 1e-6);
}

TEST(acknowledgements_in_bursts_are_no_stall)
{
	struct vd_meter meter;
	uint64_t count = 0;

	vd_meter_start(&meter, &window, 0);
	for (uint64_t burst = 1; burst <= 7; burst++)
		for (uint64_t i = 0; i < 8; i++)
			vd_meter_note(&meter, (burst * 400 + i) * MS, ++count);
	vd_meter_cross_edges(&meter);
	for (unsigned i = 0; i < window.intervals; i++)
		assert_near(vd_meter_interval(&meter, i), 5, 0.01);
}

TEST(a_stall_shows_in_its_intervals_and_costs_its_share)
{
	struct vd_meter meter;
	uint64_t count = 0;
	double sum = 0;

	vd_meter_start(&meter, &window, 0);
	for (uint64_t ms = 1; ms <= 2600; ms++)
		if (ms <= 1000 || ms > 1500)
			vd_meter_note(&meter, ms * MS, ++count);
	vd_meter_cross_edges(&meter);
	for (unsigned i = 0; i < window.intervals; i++)
		sum += vd_meter_interval(&meter, i);
	assert_near(sum, 1500, 1e-6);
	assert_near(vd_meter_interval(&meter, 1), 250, 1e-6);
	assert_true(vd_meter_interval(&meter, 2) < 30 && vd_meter_interval(&meter, 3) < 30);
}

TEST(nothing_moves_after_the_last_completion)
{
	struct vd_meter meter;

	vd_meter_start(&meter, &window, 0);
	vd_meter_note(&meter, 500 * MS, 10);
	vd_meter_note(&meter, 600 * MS, 12);
	vd_meter_cross_edges(&meter);
	assert_near(vd_meter_interval(&meter, 0), 2, 1e-9);
	assert_near(vd_meter_interval(&meter, 7), 0, 1e-9);
}

TEST(percentiles_are_within_one_percent)
{
	vd_autofree struct vd_histogram *histogram = vd_new(struct vd_histogram);

	for (uint64_t i = 1; i <= 10000; i++)
		vd_histogram_add(histogram, i * 37);
	assert_near((double)vd_histogram_percentile_ns(histogram, 50), 185000, 1850);
	assert_near((double)vd_histogram_percentile_ns(histogram, 99.9), 369630, 3696);
	assert_int_equal(vd_histogram_percentile_ns(histogram, 0), 37);
	vd_histogram_add(histogram, UINT64_MAX);
	assert_true(vd_histogram_percentile_ns(histogram, 100) > UINT64_MAX / 100 * 99);
}

static struct vd_payload_tally tally_of(const char *bytes, size_t size, uint64_t key,
					uint64_t offset)
{
	struct vd_payload_tally tally = { 0 };

	vd_payload_check(bytes, size, key, offset, &tally);
	return tally;
}

TEST(the_check_tells_missing_wrong_and_misplaced_data_apart)
{
	char bytes[101];

	vd_payload_fill(bytes, sizeof(bytes), 3, 64);
	assert_int_equal(tally_of(bytes, sizeof(bytes), 3, 64).good_bytes, 101);
	assert_true(tally_of(bytes, sizeof(bytes), 4, 64).wrong_bytes > 50);
	assert_true(tally_of(bytes, sizeof(bytes), 3, 128).wrong_bytes > 50);
	memset(bytes + 5, 0, 20);
	bytes[100] ^= 2;
	assert_int_equal(tally_of(bytes, sizeof(bytes), 3, 64).good_bytes, 80);
	assert_int_equal(tally_of(bytes, sizeof(bytes), 3, 64).wrong_bytes, 1);
}

RUN_TESTS(T(coarse_completions_give_the_true_rate_in_every_interval),
	  T(acknowledgements_in_bursts_are_no_stall),
	  T(a_stall_shows_in_its_intervals_and_costs_its_share),
	  T(nothing_moves_after_the_last_completion), T(percentiles_are_within_one_percent),
	  T(the_check_tells_missing_wrong_and_misplaced_data_apart))
