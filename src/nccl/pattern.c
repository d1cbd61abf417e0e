#include "nccl/pattern.h"

#include <string.h>

/* A prime, so that data which lands a power of two away from its place does not match. */
#define PERIOD 65521
#define PERIODS_PER_COPY 16
/* Values stay under 64 + 4 x 61, so 50,000 ranks' sum is still exact in a float's 24 bits. */
#define RANK_MARKS 61

/* A run of values: the sum of `ranks` ranks' buffers from index `first`, whose marks add to
 * `marks`. */
struct stretch {
	size_t first;
	size_t count;
	unsigned ranks;
	unsigned marks;
};

static unsigned mark_of(unsigned rank)
{
	return 1 + rank % RANK_MARKS;
}

static struct stretch of_rank(unsigned rank, size_t first, size_t count)
{
	return (struct stretch){ first, count, 1, mark_of(rank) };
}

static struct stretch of_sum(unsigned rank_count, size_t first, size_t count)
{
	struct stretch sum = { first, count, rank_count, 0 };

	for (unsigned rank = 0; rank < rank_count; rank++)
		sum.marks += mark_of(rank);
	return sum;
}

/* The stretch's first period, or all of it if it is shorter. */
static float *period_of(struct stretch stretch)
{
	size_t count = VD_MIN(stretch.count, PERIOD);
	float *values = vd_alloc(count + 1, sizeof(*values));

	for (size_t i = 0; i < count; i++) {
		uint32_t hash = (uint32_t)((stretch.first + i) % PERIOD) * 2654435761U;

		hash = (hash ^ (hash >> 15)) * 2246822519U;
		values[i] = (float)(stretch.ranks * (hash >> 26) +
				    stretch.marks * (1 + (hash >> 24 & 3)));
	}
	return values;
}

int vd_pattern_fill(const struct vd_cuda *cuda, float *memory, size_t count, struct vd_rank rank,
		    struct vd_error *err)
{
	vd_autofree float *period = period_of(of_rank(rank.index, 0, count));

	if (vd_cuda_copy(cuda, memory, period, VD_MIN(count, PERIOD) * sizeof(float), err))
		return -1;
	for (size_t filled = PERIOD; filled < count; filled *= 2) {
		size_t more = VD_MIN(filled, count - filled);

		if (vd_cuda_copy(cuda, memory + filled, memory, more * sizeof(float), err))
			return -1;
	}
	return 0;
}

static uint64_t count_differences(const float *got, const float *wanted, size_t count)
{
	uint64_t wrong = 0;

	if (!memcmp((const void *)got, (const void *)wanted, count * sizeof(float)))
		return 0;
	for (size_t i = 0; i < count; i++)
		wrong += !(got[i] == wanted[i]);
	return wrong;
}

static int check_stretch(const struct vd_cuda *cuda, const float *memory, struct stretch stretch,
			 uint64_t *wrong_count, struct vd_error *err)
{
	size_t room = VD_MIN(stretch.count, PERIOD * PERIODS_PER_COPY);
	vd_autofree float *wanted = period_of(stretch);
	vd_autofree float *got = vd_alloc(room + 1, sizeof(*got));

	for (size_t done = 0; done < stretch.count; done += room) {
		size_t count = VD_MIN(room, stretch.count - done);

		if (vd_cuda_copy(cuda, got, memory + done, count * sizeof(float), err))
			return -1;
		for (size_t at = 0; at < count; at += PERIOD)
			*wrong_count +=
				count_differences(got + at, wanted, VD_MIN(PERIOD, count - at));
	}
	return 0;
}

/* What the nth part of the rank's receive buffer should hold. */
static struct stretch expected(enum vd_collective collective, struct vd_rank rank, unsigned nth,
			       size_t part_count)
{
	switch (collective) {
	case VD_ALL_GATHER:
		return of_rank(nth, 0, part_count);
	case VD_REDUCE_SCATTER:
		return of_sum(rank.count, rank.index * part_count, part_count);
	case VD_BROADCAST:
		return of_rank(0, 0, part_count);
	case VD_ALL_TO_ALL:
		return of_rank(nth, rank.index * part_count, part_count);
	case VD_SEND_RECEIVE:
		return of_rank((rank.index + rank.count - 1) % rank.count, 0, part_count);
	default:
		return of_sum(rank.count, 0, part_count);
	}
}

int vd_pattern_check(const struct vd_cuda *cuda, const float *memory, enum vd_collective collective,
		     uint64_t size_bytes, struct vd_rank rank, uint64_t *wrong_count,
		     struct vd_error *err)
{
	struct vd_collective_shape shape = vd_collective_shape(collective, size_bytes, rank.count);

	for (unsigned nth = 0; nth * shape.part_count < shape.receive_count; nth++) {
		if (check_stretch(cuda, memory + nth * shape.part_count,
				  expected(collective, rank, nth, shape.part_count), wrong_count,
				  err))
			return -1;
	}
	return 0;
}
