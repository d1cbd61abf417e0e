#include "gpu/lanes.h"

#include "base/stats.h"
#include "base/units.h"

#include <math.h>

/* The median of three rounds drops one that another process disturbed. */
#define ROUNDS 3
#define STEPS 6

struct timer {
	struct vd_cuda_stream *stream;
	struct vd_cuda_event *marks[STEPS + 1];
	double elapsed_s[STEPS + 1]; /* from the first mark to each */
	double gbytes_s[ROUNDS];
};

struct race {
	const struct vd_cuda *cuda;
	struct vd_lane *lanes;
	struct timer *timers;
	size_t count;
	size_t size_bytes;
	int batch;
};

static int open_timers(struct race *race, struct vd_error *err)
{
	for (size_t i = 0; i < race->count; i++) {
		struct timer *timer = &race->timers[i];

		if (vd_cuda_use(race->cuda, race->lanes[i].device, err))
			return -1;
		timer->stream = vd_cuda_stream_new(race->cuda, err);
		if (!timer->stream)
			return -1;
		for (int step = 0; step <= STEPS; step++) {
			timer->marks[step] = vd_cuda_event_new(race->cuda, err);
			if (!timer->marks[step])
				return -1;
		}
	}
	return 0;
}

static void close_timers(struct race *race)
{
	for (size_t i = 0; i < race->count; i++) {
		for (int step = 0; step <= STEPS; step++)
			vd_cuda_event_free(race->cuda, race->timers[i].marks[step]);
		vd_cuda_stream_free(race->cuda, race->timers[i].stream);
	}
}

/* Step 0 is the warm-up: it wakes the link, and keeps each engine busy while the rest is queued. */
static int queue_step(struct race *race, int step, struct vd_error *err)
{
	for (size_t i = 0; i < race->count; i++) {
		const struct vd_lane *lane = &race->lanes[i];
		struct timer *timer = &race->timers[i];

		if (vd_cuda_use(race->cuda, lane->device, err))
			return -1;
		for (int copy = 0; copy < race->batch; copy++) {
			if (vd_cuda_copy_async(race->cuda, lane->to, lane->from, race->size_bytes,
					       timer->stream, err))
				return -1;
		}
		if (vd_cuda_event_record(race->cuda, timer->marks[step], timer->stream, err))
			return -1;
	}
	return 0;
}

static int read_timer(const struct vd_cuda *cuda, struct timer *timer, struct vd_error *err)
{
	if (vd_cuda_stream_wait(cuda, timer->stream, err))
		return -1;
	for (int step = 1; step <= STEPS; step++) {
		if (vd_cuda_event_seconds(cuda, timer->marks[0], timer->marks[step],
					  &timer->elapsed_s[step], err))
			return -1;
	}
	if (timer->elapsed_s[1] <= 0)
		return vd_fail(err, VD_ERR_SYSTEM,
			       "the copies are too short to time; raise --size");
	return 0;
}

static int run_round(struct race *race, int round, struct vd_error *err)
{
	double window_s = INFINITY;

	for (int step = 0; step <= STEPS; step++) {
		if (queue_step(race, step, err))
			return -1;
	}
	for (size_t i = 0; i < race->count; i++) {
		if (read_timer(race->cuda, &race->timers[i], err))
			return -1;
		window_s = fmin(window_s, race->timers[i].elapsed_s[STEPS]);
	}
	for (size_t i = 0; i < race->count; i++) {
		struct timer *timer = &race->timers[i];
		int steps = STEPS;

		while (steps > 1 && timer->elapsed_s[steps] > window_s)
			steps--;
		timer->gbytes_s[round] = vd_gbytes_s_of(
			(double)race->size_bytes * race->batch * steps, timer->elapsed_s[steps]);
	}
	return 0;
}

int vd_lanes_measure(const struct vd_cuda *cuda, struct vd_lane *lanes, size_t count,
		     size_t size_bytes, int batch, struct vd_error *err)
{
	vd_autofree struct timer *timers = vd_alloc(count, sizeof(*timers));
	struct race race = { cuda, lanes, timers, count, size_bytes, batch };
	int status = open_timers(&race, err);

	for (int round = 0; !status && round < ROUNDS; round++)
		status = run_round(&race, round, err);
	for (size_t i = 0; !status && i < count; i++)
		lanes[i].gbytes_s = vd_median(timers[i].gbytes_s, ROUNDS);
	close_timers(&race);
	return status;
}
