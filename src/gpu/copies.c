#include "gpu/copies.h"

#include "base/busid.h"
#include "base/file.h"
#include "gpu/lanes.h"
#include "gpu/memory.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Copies within a GPU, or over NVLink, take well under a millisecond. */
#define MEMORY_BATCH 16
#define PEER_BATCH 2
/* Enough to cross many pages, and quick for the 56 pairs of eight GPUs. */
#define PEER_CHECK_BYTES (4 * VD_MIB)
#define MAX_NUMA_NODES 1024
#define BITS_PER_WORD (8 * sizeof(unsigned long))

/* One GPU's buffers. `sent` and `source` hold its pattern from first to last. */
struct station {
	struct vd_gpu_copy *result;
	void *sent, *received;
	struct vd_gpu_memory *source, *target;
};

struct bench {
	const struct vd_cuda *cuda;
	size_t size_bytes;
	struct station *stations;
	size_t count;
};

/* Sets where this thread's next pages come from. Containers often forbid it. */
static struct vd_bool prefer_memory_near(const char *root, const char *busid)
{
	struct vd_int node = vd_attr_int("%s/sys/bus/pci/devices/%s/numa_node", root, busid);
	unsigned long mask[MAX_NUMA_NODES / BITS_PER_WORD] = { 0 };
	bool one_node = !vd_exists("%s/sys/devices/system/node/node1", root);

	if (!node.known || node.value < 0 || node.value >= MAX_NUMA_NODES)
		return (struct vd_bool){ 0 };
	mask[(size_t)node.value / BITS_PER_WORD] = 1UL << (size_t)node.value % BITS_PER_WORD;
	return vd_bool(syscall(SYS_set_mempolicy, MPOL_PREFERRED, mask, MAX_NUMA_NODES + 1) == 0 ||
		       one_node);
}

/* Differs at every place and for every GPU, so that data from the wrong one shows. */
static void fill_pattern(uint64_t *words, size_t size_bytes, int ordinal)
{
	for (size_t i = 0; i < size_bytes / sizeof(*words); i++)
		words[i] = (i + 1 + ((uint64_t)ordinal << 40)) * 0x9e3779b97f4a7c15;
}

static int open_station(const struct bench *bench, const char *root, struct station *station,
			struct vd_error *err)
{
	int device = station->result->ordinal;

	station->source = vd_gpu_memory_new(bench->cuda, device, bench->size_bytes, err);
	if (!station->source)
		return -1;
	station->target = vd_gpu_memory_new(bench->cuda, device, bench->size_bytes, err);
	if (!station->target)
		return -1;
	station->result->memory_near = prefer_memory_near(root, station->result->busid);
	station->sent = vd_pinned_new(bench->cuda, bench->size_bytes, err);
	if (station->sent)
		station->received = vd_pinned_new(bench->cuda, bench->size_bytes, err);
	syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0);
	if (!station->received)
		return -1;
	fill_pattern(station->sent, bench->size_bytes, device);
	return 0;
}

static void close_station(const struct bench *bench, struct station *station)
{
	vd_gpu_memory_free(station->source);
	vd_gpu_memory_free(station->target);
	vd_pinned_free(bench->cuda, station->sent);
	vd_pinned_free(bench->cuda, station->received);
}

/* Copies `from`'s source into `to`'s target and on to the host, and compares it there. */
static int check_data(const struct bench *bench, const struct station *from,
		      const struct station *to, size_t size_bytes, struct vd_bool *intact,
		      struct vd_error *err)
{
	const struct vd_cuda *cuda = bench->cuda;

	if (vd_cuda_use(cuda, to->result->ordinal, err) ||
	    vd_cuda_memset(cuda, to->target->address, 0, size_bytes, err) ||
	    vd_cuda_use(cuda, from->result->ordinal, err) ||
	    vd_cuda_copy(cuda, to->target->address, from->source->address, size_bytes, err) ||
	    vd_cuda_use(cuda, to->result->ordinal, err) ||
	    vd_cuda_copy(cuda, to->received, to->target->address, size_bytes, err))
		return -1;
	*intact = vd_bool(memcmp(to->received, from->sent, size_bytes) == 0);
	return 0;
}

static struct vd_lane lane_to_gpu(const struct station *station)
{
	return (struct vd_lane){ station->result->ordinal, station->source->address, station->sent,
				 0 };
}

static struct vd_lane lane_from_gpu(const struct station *station)
{
	return (struct vd_lane){ station->result->ordinal, station->received,
				 station->target->address, 0 };
}

static struct vd_lane lane_between(const struct station *from, const struct station *to)
{
	return (struct vd_lane){ from->result->ordinal, to->target->address, from->source->address,
				 0 };
}

static struct vd_gpu_host_rates rates_of(const struct vd_lane *to_gpu,
					 const struct vd_lane *from_gpu)
{
	return (struct vd_gpu_host_rates){ vd_real(to_gpu->gbytes_s), vd_real(from_gpu->gbytes_s) };
}

/* Two transfers per clock, for HBM and for GDDR as CUDA states its clock. */
static struct vd_real memory_peak(const struct vd_cuda *cuda, int device)
{
	int clock_khz = vd_cuda_attribute(cuda, device, VD_CUDA_DEV_ATTR_MEMORY_CLOCK_RATE);
	int width_bits = vd_cuda_attribute(cuda, device, VD_CUDA_DEV_ATTR_GLOBAL_MEMORY_BUS_WIDTH);

	if (clock_khz <= 0 || width_bits <= 0)
		return (struct vd_real){ 0 };
	return vd_real(vd_gbytes_s_of(2e3 * clock_khz * width_bits / 8, 1));
}

static int measure_alone(const struct bench *bench, const struct station *station,
			 struct vd_error *err)
{
	struct vd_lane lanes[] = { lane_to_gpu(station), lane_from_gpu(station) };
	struct vd_lane within = lane_between(station, station);
	struct vd_gpu_copy *result = station->result;
	size_t size_bytes = bench->size_bytes;

	if (vd_lanes_measure(bench->cuda, &lanes[0], 1, size_bytes, 1, err) ||
	    vd_lanes_measure(bench->cuda, &lanes[1], 1, size_bytes, 1, err))
		return -1;
	result->alone = rates_of(&lanes[0], &lanes[1]);
	if (vd_lanes_measure(bench->cuda, lanes, 2, size_bytes, 1, err))
		return -1;
	result->both_ways = rates_of(&lanes[0], &lanes[1]);
	if (vd_lanes_measure(bench->cuda, &within, 1, size_bytes, MEMORY_BATCH, err))
		return -1;
	result->memory_gbytes_s = vd_real(2 * within.gbytes_s);
	result->memory_peak_gbytes_s = memory_peak(bench->cuda, result->ordinal);
	return check_data(bench, station, station, size_bytes, &result->intact, err);
}

static void measure_together(const struct bench *bench)
{
	vd_autofree struct vd_lane *to = vd_alloc(bench->count, sizeof(*to));
	vd_autofree struct vd_lane *from = vd_alloc(bench->count, sizeof(*from));
	struct vd_error err = { 0 };

	for (size_t i = 0; i < bench->count; i++) {
		to[i] = lane_to_gpu(&bench->stations[i]);
		from[i] = lane_from_gpu(&bench->stations[i]);
	}

	bool failed = vd_lanes_measure(bench->cuda, to, bench->count, bench->size_bytes, 1, &err) ||
		      vd_lanes_measure(bench->cuda, from, bench->count, bench->size_bytes, 1, &err);

	for (size_t i = 0; i < bench->count; i++) {
		if (failed)
			bench->stations[i].result->error =
				vd_format("all at once: %s", err.message);
		else
			bench->stations[i].result->together = rates_of(&to[i], &from[i]);
	}
}

static int enable_peer(const struct vd_cuda *cuda, int device, int peer, struct vd_error *err)
{
	if (vd_cuda_use(cuda, device, err))
		return -1;

	int code = cuda->runtime.cudaDeviceEnablePeerAccess(peer, 0);

	if (code == VD_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
		code = 0;
	return vd_cuda_check(cuda, code, "enable peer access", err);
}

/* The source's engine pushes, as NCCL does between GPUs. */
static int measure_pair(const struct bench *bench, const struct station *from,
			const struct station *to, struct vd_gpu_peer_copy *pair,
			struct vd_error *err)
{
	const struct vd_cuda *cuda = bench->cuda;
	int device = from->result->ordinal, peer = to->result->ordinal, direct = 0;
	struct vd_lane lane = lane_between(from, to);

	if (vd_cuda_check(cuda, cuda->runtime.cudaDeviceCanAccessPeer(&direct, device, peer),
			  "ask for peer access", err))
		return -1;
	pair->direct = direct != 0;
	if (!direct)
		return 0;
	if (enable_peer(cuda, device, peer, err) || enable_peer(cuda, peer, device, err) ||
	    vd_lanes_measure(cuda, &lane, 1, bench->size_bytes, PEER_BATCH, err))
		return -1;
	pair->gbytes_s = vd_real(lane.gbytes_s);
	/* A GPU that garbles its own data would put the blame on every pair that it is in. */
	if (!from->result->intact.value || !to->result->intact.value)
		return 0;
	return check_data(bench, from, to, VD_MIN(bench->size_bytes, PEER_CHECK_BYTES),
			  &pair->intact, err);
}

static void measure_pairs(const struct bench *bench, struct vd_gpu_copies *copies)
{
	for (size_t i = 0; i < bench->count * bench->count; i++) {
		const struct station *from = &bench->stations[i / bench->count];
		const struct station *to = &bench->stations[i % bench->count];
		struct vd_error err = { 0 };

		if (from == to)
			continue;

		struct vd_gpu_peer_copy *pair = vd_push(&copies->peers);

		pair->from = vd_copy(from->result->busid);
		pair->to = vd_copy(to->result->busid);
		if (measure_pair(bench, from, to, pair, &err))
			pair->error = vd_copy(err.message);
	}
}

static int ordinal_named(const struct vd_cuda *cuda, const char *name)
{
	vd_autofree char *busid = vd_busid_normal(name);
	uint64_t ordinal;

	if (vd_parse_u64(name, &ordinal))
		return ordinal < (uint64_t)cuda->device_count ? (int)ordinal : -1;
	return vd_cuda_find(cuda, busid);
}

static int choose_gpus(const struct vd_cuda *cuda, const struct vd_strings *names,
		       struct vd_gpu_copies *copies, struct vd_error *err)
{
	vd_autofree bool *named = vd_alloc((size_t)cuda->device_count, sizeof(*named));

	vd_for_each(name, names) {
		int ordinal = ordinal_named(cuda, *name);

		if (ordinal < 0)
			return vd_fail(err, VD_ERR_MISSING, "no GPU %s: CUDA sees %d, from 0 (%s)",
				       *name, cuda->device_count, cuda->devices[0].busid);
		named[ordinal] = true;
	}
	for (int i = 0; i < cuda->device_count; i++) {
		if (names->count && !named[i])
			continue;

		struct vd_gpu_copy *gpu = vd_push(&copies->gpus);

		gpu->busid = vd_copy(cuda->devices[i].busid);
		gpu->ordinal = i;
	}
	return 0;
}

static void measure_all(struct bench *bench, const char *root, struct vd_gpu_copies *copies)
{
	vd_for_each(gpu, &copies->gpus) {
		struct station station = { .result = gpu };
		struct vd_error err = { 0 };

		if (open_station(bench, root, &station, &err) ||
		    measure_alone(bench, &station, &err)) {
			gpu->error = vd_copy(err.message);
			close_station(bench, &station);
		} else {
			bench->stations[bench->count++] = station;
		}
	}
	if (bench->count > 1) {
		measure_together(bench);
		measure_pairs(bench, copies);
	}
	for (size_t i = 0; i < bench->count; i++)
		close_station(bench, &bench->stations[i]);
}

struct vd_gpu_copies *vd_gpu_copies_measure(const char *root,
					    const struct vd_gpu_copy_options *options,
					    struct vd_error *err)
{
	vd_auto(vd_cuda) struct vd_cuda *cuda = vd_cuda_new(options->cuda_lib, err);
	vd_auto(vd_gpu_copies) struct vd_gpu_copies *copies = vd_new(struct vd_gpu_copies);

	if (!cuda || choose_gpus(cuda, &options->gpus, copies, err))
		return NULL;

	vd_autofree struct station *stations = vd_alloc(copies->gpus.count, sizeof(*stations));
	struct bench bench = { .cuda = cuda,
			       .size_bytes =
				       options->size_bytes / sizeof(uint64_t) * sizeof(uint64_t),
			       .stations = stations };

	copies->size_bytes = bench.size_bytes;
	copies->cuda_runtime =
		vd_format("%d.%d", cuda->runtime_version / 1000, cuda->runtime_version % 1000 / 10);
	measure_all(&bench, root, copies);
	return vd_steal(&copies);
}
