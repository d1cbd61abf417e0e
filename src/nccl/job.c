#include "nccl/job.h"

#include "base/map.h"
#include "rdma/ports.h"

#include <strings.h>

/* Up to this many searches through a list cost less than indexing it. */
#define FEW_HOSTS 16

static const char *const link_names[] = { "", "infiniband", "roce", NULL };

static const struct vd_field channels_fields[] = {
	VD_FIELD(struct vd_nccl_channels, gdr_sends),
	VD_FIELD(struct vd_nccl_channels, gdr_receives),
	VD_FIELD(struct vd_nccl_channels, staged_sends),
	VD_FIELD(struct vd_nccl_channels, staged_receives),
	VD_FIELD(struct vd_nccl_channels, line),
	VD_FIELD(struct vd_nccl_channels, staged_receive_line),
	{ 0 },
};
static const struct vd_type channels_type = VD_TYPE(struct vd_nccl_channels, channels_fields);

static const struct vd_field nic_fields[] = {
	VD_FIELD(struct vd_nccl_nic, name),
	VD_FIELD(struct vd_nccl_nic, port),
	VD_ENUM(struct vd_nccl_nic, link, link_names),
	VD_FIELD(struct vd_nccl_nic, rate_gbps),
	VD_FIELD(struct vd_nccl_nic, gdr),
	VD_FIELD(struct vd_nccl_nic, gdr_line),
	VD_FIELD(struct vd_nccl_nic, mtu_bytes),
	VD_FIELD(struct vd_nccl_nic, gid_index),
	VD_FIELD(struct vd_nccl_nic, gid),
	VD_FIELD(struct vd_nccl_nic, qp_line),
	VD_STRUCT(struct vd_nccl_nic, channels, channels_type),
	{ 0 },
};
static const struct vd_type nic_type = VD_TYPE(struct vd_nccl_nic, nic_fields, .key = "name");

static const struct vd_field binding_fields[] = {
	VD_FIELD(struct vd_nccl_binding, gpu),	     VD_FIELD(struct vd_nccl_binding, cpus),
	VD_FIELD(struct vd_nccl_binding, near_cpus), VD_FIELD(struct vd_nccl_binding, allowed_cpus),
	VD_FIELD(struct vd_nccl_binding, line),	     { 0 },
};
static const struct vd_type binding_type = VD_TYPE(struct vd_nccl_binding, binding_fields);

static const struct vd_field graph_fields[] = {
	VD_FIELD(struct vd_nccl_graph, line),
	VD_FIELD(struct vd_nccl_graph, cpus),
	VD_FIELD(struct vd_nccl_graph, gpus),
	VD_FIELD(struct vd_nccl_graph, nets),
	VD_FIELD(struct vd_nccl_graph, gpus_by_nic),
	VD_FIELD(struct vd_nccl_graph, numa_unknown_line),
	VD_FIELD(struct vd_nccl_graph, emulated_line),
	VD_FIELD(struct vd_nccl_graph, slow_link_line),
	VD_FIELD(struct vd_nccl_graph, net_gbytes_s),
	VD_FIELD(struct vd_nccl_graph, fastest_net_gbytes_s),
	VD_FIELD(struct vd_nccl_graph, gpu_link_gbytes_s),
	{ 0 },
};
const struct vd_type vd_nccl_graph_type = VD_TYPE(struct vd_nccl_graph, graph_fields);

static const struct vd_field rings_fields[] = {
	VD_FIELD(struct vd_nccl_rings, count),	  VD_FIELD(struct vd_nccl_rings, each_gbytes_s),
	VD_FIELD(struct vd_nccl_rings, gpu_path), VD_FIELD(struct vd_nccl_rings, nic_path),
	VD_FIELD(struct vd_nccl_rings, line),	  { 0 },
};
const struct vd_type vd_nccl_rings_type = VD_TYPE(struct vd_nccl_rings, rings_fields);

static const struct vd_field host_fields[] = {
	VD_FIELD(struct vd_nccl_host, name),
	VD_FIELD(struct vd_nccl_host, pids),
	VD_FIELD(struct vd_nccl_host, ranks),
	VD_FIELD(struct vd_nccl_host, logged_gpus),
	VD_FIELD(struct vd_nccl_host, gpu_model),
	VD_FIELD(struct vd_nccl_host, network),
	VD_FIELD(struct vd_nccl_host, network_line),
	VD_FIELD(struct vd_nccl_host, sockets_line),
	VD_FIELD(struct vd_nccl_host, bootstrap_line),
	VD_FIELD(struct vd_nccl_host, ipoib_line),
	VD_FIELD(struct vd_nccl_host, local_socket_netdev),
	VD_FIELD(struct vd_nccl_host, local_bootstrap_netdev),
	VD_FIELD(struct vd_nccl_host, fabric_uuid),
	VD_FIELD(struct vd_nccl_host, fabric_line),
	VD_LIST(struct vd_nccl_host, nics, nic_type),
	VD_FIELD(struct vd_nccl_host, nics_line),
	VD_FIELD(struct vd_nccl_host, relaxed_ordering),
	VD_FIELD(struct vd_nccl_host, dmabuf_line),
	VD_FIELD(struct vd_nccl_host, started_line),
	VD_FIELD(struct vd_nccl_host, rings_connected),
	VD_FIELD(struct vd_nccl_host, gdr_too_far_line),
	VD_STRUCT(struct vd_nccl_host, channels, channels_type),
	VD_FIELD(struct vd_nccl_host, unnamed_nets),
	VD_FIELD(struct vd_nccl_host, p2p_channels),
	VD_FIELD(struct vd_nccl_host, shm_channels),
	VD_FIELD(struct vd_nccl_host, shm_line),
	VD_LIST(struct vd_nccl_host, bindings, binding_type),
	VD_POINTER(struct vd_nccl_host, graph, vd_nccl_graph_type),
	VD_POINTER(struct vd_nccl_host, rings, vd_nccl_rings_type),
	{ 0 },
};
const struct vd_type vd_nccl_host_type = VD_TYPE(struct vd_nccl_host, host_fields, .key = "name");

static const struct vd_field progress_fields[] = {
	VD_FIELD(struct vd_nccl_progress, comm_id),
	VD_FIELD(struct vd_nccl_progress, collective),
	VD_FIELD(struct vd_nccl_progress, report),
	VD_FIELD(struct vd_nccl_progress, rank),
	VD_FIELD(struct vd_nccl_progress, ranks),
	VD_FIELD(struct vd_nccl_progress, host),
	VD_FIELD(struct vd_nccl_progress, launched),
	VD_FIELD(struct vd_nccl_progress, completed),
	VD_FIELD(struct vd_nccl_progress, timed_out_in),
	VD_FIELD(struct vd_nccl_progress, elements),
	VD_FIELD(struct vd_nccl_progress, size_bytes),
	VD_FIELD(struct vd_nccl_progress, timings),
	VD_FIELD(struct vd_nccl_progress, total_us),
	VD_FIELD(struct vd_nccl_progress, line),
	{ 0 },
};
static const struct vd_type progress_type = VD_TYPE(struct vd_nccl_progress, progress_fields);

static const struct vd_field choice_fields[] = {
	VD_FIELD(struct vd_nccl_choice, size_bytes),
	VD_FIELD(struct vd_nccl_choice, algorithm),
	VD_FIELD(struct vd_nccl_choice, protocol),
	VD_FIELD(struct vd_nccl_choice, line),
	{ 0 },
};
const struct vd_type vd_nccl_choice_type = VD_TYPE(struct vd_nccl_choice, choice_fields);

static const struct vd_field row_fields[] = {
	VD_FIELD(struct vd_nccl_row, size_bytes),
	VD_FIELD(struct vd_nccl_row, algbw_gbytes_s),
	VD_FIELD(struct vd_nccl_row, busbw_gbytes_s),
	{ 0 },
};
static const struct vd_type row_type = VD_TYPE(struct vd_nccl_row, row_fields);

static const struct vd_field test_fields[] = {
	VD_FIELD(struct vd_nccl_test, collective),
	VD_FIELD(struct vd_nccl_test, groups),
	VD_LIST(struct vd_nccl_test, rows, row_type),
	VD_STRUCT(struct vd_nccl_test, largest, row_type),
	VD_FIELD(struct vd_nccl_test, largest_line),
	VD_FIELD(struct vd_nccl_test, validated),
	VD_FIELD(struct vd_nccl_test, wrong_lines),
	VD_FIELD(struct vd_nccl_test, finished),
	VD_FIELD(struct vd_nccl_test, second_job_line),
	{ 0 },
};
static const struct vd_type test_type = VD_TYPE(struct vd_nccl_test, test_fields);

static const struct vd_field job_fields[] = {
	VD_FIELD(struct vd_nccl_job, file),
	VD_FIELD(struct vd_nccl_job, in_guest),
	VD_FIELD(struct vd_nccl_job, command_line),
	VD_FIELD(struct vd_nccl_job, version),
	VD_FIELD(struct vd_nccl_job, version_code),
	VD_FIELD(struct vd_nccl_job, comm_id),
	VD_FIELD(struct vd_nccl_job, has_log),
	VD_FIELD(struct vd_nccl_job, nvlink_joins_hosts),
	VD_FIELD(struct vd_nccl_job, ranks),
	VD_FIELD(struct vd_nccl_job, nodes),
	VD_FIELD(struct vd_nccl_job, launched_processes),
	VD_FIELD(struct vd_nccl_job, mnnvl),
	VD_FIELD(struct vd_nccl_job, coll_channels),
	VD_LIST(struct vd_nccl_job, choices, vd_nccl_choice_type),
	VD_LIST(struct vd_nccl_job, settings, vd_setting_type),
	VD_FIELD(struct vd_nccl_job, memlock_bytes),
	VD_FIELD(struct vd_nccl_job, memlock_line),
	VD_LIST(struct vd_nccl_job, hosts, vd_nccl_host_type),
	VD_LIST(struct vd_nccl_job, events, vd_nccl_event_type),
	VD_LIST(struct vd_nccl_job, progress, progress_type),
	VD_POINTER(struct vd_nccl_job, test, test_type),
	VD_FIELD(struct vd_nccl_job, measured_gbytes_s),
	VD_FIELD(struct vd_nccl_job, not_kept),
	{ 0 },
};
const struct vd_type vd_nccl_job_type = VD_TYPE(struct vd_nccl_job, job_fields);

void vd_nccl_jobs_clear(struct vd_nccl_jobs *jobs)
{
	vd_list_clear(&vd_nccl_job_type, jobs);
}

static bool shares_a_process(const struct vd_nccl_job *table, const struct vd_nccl_job *log)
{
	if (!table->test || log->test || !log->hosts.count || !log->hosts.at[0].pids.count)
		return false;

	const struct vd_nccl_host *first = &log->hosts.at[0];
	const struct vd_nccl_host *host =
		vd_list_find(&vd_nccl_host_type, &table->hosts, first->name);

	if (!host)
		return false;
	vd_for_each(pid, &host->pids) {
		if (*pid == first->pids.at[0])
			return true;
	}
	return false;
}

/* Containers reuse host names and pids from run to run, so those only tie a log to a table. */
static bool same_job(const struct vd_nccl_job *a, const struct vd_nccl_job *b)
{
	if (a->test && b->test)
		return false;
	if (a->comm_id && b->comm_id)
		return vd_same(a->comm_id, b->comm_id);
	return shares_a_process(a, b) || shares_a_process(b, a);
}

static void unite(struct vd_ints *into, const struct vd_ints *from)
{
	vd_for_each(value, from) {
		bool known = false;

		vd_for_each(own, into)
			known |= *own == *value;
		if (!known)
			*vd_push(into) = *value;
	}
}

static void add_channels(struct vd_nccl_channels *into, const struct vd_nccl_channels *from)
{
	into->gdr_sends += from->gdr_sends;
	into->gdr_receives += from->gdr_receives;
	into->staged_sends += from->staged_sends;
	into->staged_receives += from->staged_receives;
}

/* A merge keeps the first of two values, but each file shows only some of a host's processes. */
static void add_up_hosts(struct vd_nccl_job *into, const struct vd_nccl_job *from)
{
	vd_automap struct vd_map positions = { 0 };
	bool many = from->hosts.count > FEW_HOSTS;

	for (size_t i = 0; many && i < into->hosts.count; i++)
		vd_map_put(&positions, vd_or(into->hosts.at[i].name, ""), i);
	vd_for_each(host, &from->hosts) {
		struct vd_nccl_host *own =
			many ? NULL : vd_list_find(&vd_nccl_host_type, &into->hosts, host->name);
		size_t position;

		if (vd_map_get(&positions, host->name, &position))
			own = &into->hosts.at[position];
		if (!own)
			continue;
		unite(&own->pids, &host->pids);
		unite(&own->logged_gpus, &host->logged_gpus);
		unite(&own->unnamed_nets, &host->unnamed_nets);
		own->ranks =
			VD_MAX(VD_MAX(own->ranks, host->ranks), (unsigned)own->logged_gpus.count);
		add_channels(&own->channels, &host->channels);
	}
}

/* A launch script or the output of `env`, in a file of its own. */
static bool is_only_a_script(const struct vd_nccl_job *job)
{
	return !job->hosts.count && !job->events.count && !job->progress.count && !job->version &&
	       !(job->test && job->test->rows.count) && !job->measured_gbytes_s.known;
}

/*
 * A script that comes with a log is taken to have started it. A table takes nothing from it, since
 * people send one script with the tables of many settings.
 */
static void take_script(struct vd_nccl_job *job, const struct vd_nccl_job *script)
{
	if (!is_only_a_script(script) || is_only_a_script(job) ||
	    (job->test && job->test->rows.count))
		return;
	vd_for_each(setting, &script->settings) {
		if (!vd_settings_get(&job->settings, setting->name))
			vd_settings_set(&job->settings, setting->name, setting->value,
					setting->source);
	}
	if (!job->memlock_bytes.known) {
		job->memlock_bytes = script->memlock_bytes;
		vd_set(&job->memlock_line, script->memlock_line);
	}
}

void vd_nccl_jobs_add(struct vd_nccl_jobs *jobs, struct vd_nccl_job *job)
{
	struct vd_nccl_job whole = *job;

	*job = (struct vd_nccl_job){ 0 };
	for (size_t i = jobs->count; i-- > 0;) {
		struct vd_nccl_job *other = &jobs->at[i];

		if (!same_job(other, &whole))
			continue;
		/* The table's file names the job. */
		if (whole.test)
			vd_set(&other->file, whole.file);
		add_up_hosts(other, &whole);
		vd_struct_merge(&vd_nccl_job_type, other, &whole);
		vd_struct_clear(&vd_nccl_job_type, &whole);
		whole = *other;
		vd_remove(jobs, i);
	}
	vd_for_each(other, jobs) {
		take_script(&whole, other);
		take_script(other, &whole);
	}
	*vd_push(jobs) = whole;
}

bool vd_nccl_is_set(const struct vd_settings *settings, const char *name, const char *value)
{
	const char *set = vd_settings_get(settings, name);

	return set && strcasecmp(set, value) == 0;
}

bool vd_nccl_gdr_turned_off(const struct vd_settings *settings)
{
	return vd_nccl_is_set(settings, "NCCL_NET_GDR_LEVEL", "LOC") ||
	       vd_nccl_is_set(settings, "NCCL_NET_GDR_LEVEL", "0");
}

bool vd_nccl_p2p_turned_off(const struct vd_settings *settings)
{
	return vd_nccl_is_set(settings, "NCCL_P2P_DISABLE", "1") ||
	       vd_nccl_is_set(settings, "NCCL_P2P_LEVEL", "LOC") ||
	       vd_nccl_is_set(settings, "NCCL_P2P_LEVEL", "0");
}

char *vd_nccl_port_name(const struct vd_nccl_nic *nic)
{
	const char *name = vd_or(nic->name, "");
	/* NCCL 2.27 and HPC-X add this to the name of a NIC that they use by Data Direct. */
	vd_autofree char *device =
		vd_copy_n(name, strlen(name) - (vd_ends(name, "_dma") ? strlen("_dma") : 0));

	return vd_port_name(device, nic->port);
}

unsigned vd_nccl_channel_count(const struct vd_nccl_channels *channels)
{
	return channels->gdr_sends + channels->gdr_receives + channels->staged_sends +
	       channels->staged_receives;
}

bool vd_nccl_is_local_address(const char *address)
{
	/* Docker's bridges are the first hosts of 172.17.0.0/16 to 172.31.0.0/16. */
	char *rest = NULL;
	long net = vd_starts(address, "172.") ? strtol(address + strlen("172."), &rest, 10) : 0;

	return vd_starts(address, "127.") || vd_starts(address, "169.254.") ||
	       vd_starts(address, "fe80:") || (net >= 17 && net <= 31 && vd_same(rest, ".0.1"));
}

bool vd_nccl_uses_sockets(const struct vd_nccl_host *host)
{
	return vd_same(host->network, "Socket");
}

bool vd_nccl_crosses_nodes(const struct vd_nccl_job *job)
{
	if (job->nodes.known)
		return job->nodes.value > 1;
	vd_for_each(host, &job->hosts) {
		if (vd_nccl_channel_count(&host->channels))
			return true;
	}
	return job->hosts.count > 1;
}

const struct vd_nccl_choice *vd_nccl_largest_choice(const struct vd_nccl_job *job)
{
	const struct vd_nccl_choice *largest = NULL;

	vd_for_each(choice, &job->choices) {
		if (!largest || choice->size_bytes > largest->size_bytes)
			largest = choice;
	}
	return largest;
}

const struct vd_nccl_event *vd_nccl_find_event(const struct vd_nccl_job *job,
					       enum vd_nccl_event_kind kind, const char *host)
{
	vd_for_each(event, &job->events) {
		if (event->kind == kind && (!host || !event->host || vd_same(event->host, host)))
			return event;
	}
	return NULL;
}
