#include "run/sweep_ranks.h"

#include "diag/trials.h"

#include <inttypes.h>
#include <limits.h>

const char *vd_ranks_node(const struct vd_ranks *ranks, size_t rank)
{
	return vd_cluster_name(ranks->site->cluster, ranks->site->places.at[rank].node);
}

size_t vd_ranks_count(const struct vd_ranks *ranks)
{
	return ranks->workers ? ranks->site->places.count : 0;
}

static const char *repaired_file(const struct vd_ranks *ranks, size_t rank)
{
	const struct vd_settings *files = ranks->site->repaired_files;

	if (!files || !ranks->on_repaired_file)
		return NULL;
	return vd_or(vd_settings_get(files, vd_ranks_node(ranks, rank)),
		     vd_settings_get(files, ""));
}

static json_t *request_for(const struct vd_ranks *ranks, size_t rank, const char *id)
{
	const struct vd_sweep_site *site = ranks->site;
	unsigned device = site->places.at[rank].device;
	const struct vd_rank_request request = {
		.nccl_path = (char *)site->limits->nccl_path,
		.cuda_path = (char *)site->limits->cuda_path,
		.id = (char *)id,
		.topology = id ? NULL : (char *)repaired_file(ranks, rank),
		.rank = (unsigned)rank,
		.rank_count = (unsigned)site->places.count,
		.device = device,
		.cpus = site->places.at[rank].cpus,
		.reads_counters = vd_cluster_is_rehearsal(site->cluster) ? !rank : !device,
	};

	return vd_struct_to_json(&vd_rank_request_type, &request);
}

void vd_ranks_start(struct vd_ranks *ranks, const struct vd_sweep_site *site,
		    const struct vd_settings *setting, int timeout_ms)
{
	vd_autosettings struct vd_settings env = { 0 };

	*ranks = (struct vd_ranks){ .site = site };
	ranks->workers = vd_alloc(site->places.count, sizeof(*ranks->workers));
	vd_settings_update(&env, &site->env);
	vd_for_each(value, setting)
		vd_settings_set(&env, value->name, *value->value ? value->value : NULL, NULL);
	ranks->on_repaired_file =
		vd_same(vd_settings_get(&env, "NCCL_TOPO_FILE"), VD_REPAIRED_FILE);
	for (size_t rank = 0; rank < site->places.count; rank++) {
		/* NCCL refuses two ranks on one GPU unless it takes them for two machines. */
		if (vd_cluster_is_rehearsal(site->cluster))
			vd_settings_set(&env, "NCCL_HOSTID", vd_ranks_node(ranks, rank), NULL);
		ranks->workers[rank] =
			vd_worker_new(site->cluster, site->places.at[rank].node, &env);
	}
	for (size_t rank = 0; rank < site->places.count; rank++)
		vd_worker_send(ranks->workers[rank], rank ? "nccl.load" : "nccl.id",
			       request_for(ranks, rank, NULL), timeout_ms);
}

/* When one rank is stuck all are, so a deadline names no node. */
static int wait_for_all(struct vd_ranks *ranks)
{
	if (ranks->failure.kind)
		return -1;
	if (!vd_workers_wait(ranks->workers, vd_ranks_count(ranks), &ranks->failure))
		return 0;
	for (size_t rank = 0; ranks->failure.kind == VD_ERR_CRASH && rank < vd_ranks_count(ranks);
	     rank++) {
		if (!ranks->failed_node && !vd_worker_alive(ranks->workers[rank]))
			ranks->failed_node = vd_copy(vd_ranks_node(ranks, rank));
	}
	return -1;
}

void vd_ranks_join(struct vd_ranks *ranks, int timeout_ms)
{
	if (wait_for_all(ranks))
		return;

	vd_autojson *reply = vd_worker_reply(ranks->workers[0], NULL);
	const char *id = json_string_value(json_object_get(reply, "id"));

	for (size_t rank = 0; rank < vd_ranks_count(ranks); rank++)
		vd_worker_send(ranks->workers[rank], "nccl.join", request_for(ranks, rank, id),
			       timeout_ms);
}

static void send_task(struct vd_ranks *ranks, const char *verb, const struct vd_bench_task *task,
		      int timeout_ms)
{
	for (size_t rank = 0; !ranks->failure.kind && rank < vd_ranks_count(ranks); rank++)
		vd_worker_send(ranks->workers[rank], verb,
			       vd_struct_to_json(&vd_bench_task_type, task), timeout_ms);
}

void vd_ranks_connect(struct vd_ranks *ranks, const struct vd_bench_task *task, int timeout_ms)
{
	send_task(ranks, "nccl.connect", task, timeout_ms);
}

int vd_ranks_wait(struct vd_ranks *ranks)
{
	if (wait_for_all(ranks))
		return -1;
	for (size_t rank = 0; rank < vd_ranks_count(ranks); rank++)
		json_decref(vd_worker_reply(ranks->workers[rank], NULL));
	ranks->joined = true;
	return 0;
}

static void add_counters(struct vd_sweep_run *run, const struct vd_counter_facts *counters)
{
	vd_autogrowths struct vd_growths growths = { 0 };

	vd_counters_growth(counters, &growths);
	vd_for_each(growth, &growths) {
		const struct vd_totals *totals = &growth->totals;
		const struct vd_sweep_counters parts[] = {
			{ .congestion_notices = totals->cnp_handled, .losses = totals->resends },
			/* A VF lists the port's counters and leaves them at 0. */
			{ .pauses_sent = totals->tx_pause_frames,
			  .pauses_received = totals->rx_pause_frames,
			  .losses = totals->discards,
			  .pcie_stalls = totals->pci_stall_seconds },
			{ .pcie_stalls = totals->pci_overflows },
		};

		for (size_t i = 0; i < (vd_growth_sees_port(growth) ? VD_COUNT(parts) : 1); i++)
			vd_sweep_counters_add(vd_ensure(run->counters), &parts[i]);
	}
}

static unsigned times_within(uint64_t room_bytes, uint64_t each_bytes)
{
	return (unsigned)VD_MIN(each_bytes ? room_bytes / each_bytes : UINT_MAX, UINT_MAX);
}

/* Half of what is free is left alone: another setting may need more than this one did. */
static void narrow_room(struct vd_sweep_room *room, const struct vd_sweep_site *site,
			const struct vd_rank_result *result)
{
	unsigned on_gpu = times_within(result->gpu_free_bytes / 2, result->gpu_used_bytes);
	unsigned on_host = times_within(result->host_free_bytes / 2,
					result->host_used_bytes * site->ranks_per_machine);
	unsigned in_shm = times_within(result->shm_free_bytes / 2, result->shm_used_bytes);

	room->gpu_free_bytes = VD_MIN(room->gpu_free_bytes, result->gpu_free_bytes);
	room->launches = VD_MIN(room->launches, VD_MIN(on_gpu, on_host));
	room->launches = VD_MIN(room->launches, in_shm);
}

static void add_result(const struct vd_ranks *ranks, size_t rank,
		       const struct vd_rank_result *result, bool keep_counters,
		       struct vd_sweep_run *run)
{
	for (size_t size = 0; size < run->time_us.count; size++)
		run->time_us.at[size] += result->time_us.at[size] / (double)vd_ranks_count(ranks);
	if (result->wrong_values)
		vd_strings_add_once(&run->nodes, vd_ranks_node(ranks, rank));
	if (result->used)
		vd_sweep_used_add(vd_ensure(run->used), result->used);
	add_counters(run, result->counters);
	if (keep_counters && result->counters && result->counters->series.count) {
		struct vd_machine *machine =
			vd_machine_get(ranks->site->evidence, vd_ranks_node(ranks, rank));

		vd_struct_merge(&vd_counter_facts_type, vd_ensure(machine->counters),
				result->counters);
	}
}

static void reset_run(struct vd_sweep_run *run, const struct vd_bench_task *task)
{
	const struct vd_sweep_run fresh = { run->setting, run->round, VD_RUN_MEASURED };

	vd_struct_clear(&vd_sweep_run_type, run);
	*run = fresh;
	vd_for_each(iterations, &task->iterations) {
		*vd_push(&run->iterations) = *iterations;
		vd_push(&run->time_us);
	}
}

void vd_ranks_measure(struct vd_ranks *ranks, const struct vd_bench_task *task, int timeout_ms)
{
	send_task(ranks, "nccl.measure", task, timeout_ms);
}

int vd_ranks_collect(struct vd_ranks *ranks, const struct vd_bench_task *task, bool keep_counters,
		     struct vd_sweep_run *run, struct vd_sweep_room *room)
{
	uint64_t wrong_values = 0;

	if (wait_for_all(ranks))
		return -1;
	reset_run(run, task);
	*room = (struct vd_sweep_room){ UINT64_MAX, UINT_MAX };
	for (size_t rank = 0; rank < vd_ranks_count(ranks); rank++) {
		vd_autojson *reply = vd_worker_reply(ranks->workers[rank], &ranks->failure);
		vd_auto(vd_rank_result) struct vd_rank_result *result =
			reply ? vd_struct_parse(&vd_rank_result_type, reply, &ranks->failure) :
				NULL;

		if (!result)
			return -1;
		if (result->time_us.count != run->time_us.count)
			return vd_fail(&ranks->failure, VD_ERR_SYSTEM, "rank %zu timed other sizes",
				       rank);
		add_result(ranks, rank, result, keep_counters, run);
		narrow_room(room, ranks->site, result);
		wrong_values += result->wrong_values;
	}
	if (wrong_values) {
		run->outcome = VD_RUN_WRONG_VALUES;
		run->detail = vd_format("%" PRIu64 " wrong value%s", wrong_values,
					vd_plural(wrong_values));
	}
	return 0;
}

void vd_ranks_stop(struct vd_ranks *ranks)
{
	for (size_t rank = 0; rank < vd_ranks_count(ranks); rank++)
		vd_worker_free(ranks->workers[rank]);
	free(vd_steal(&ranks->workers));
	free(vd_steal(&ranks->failed_node));
}
