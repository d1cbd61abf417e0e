#include "diag/network_limit.h"

#include "base/units.h"

#include <math.h>

/* A job sends in bursts. A mean of half the link's rate has it sending half of the time or more. */
#define BUSY_LINK_SHARE 0.5
#define IDLE_LINK_SHARE 0.1
/* Less than this is logging and heartbeats. */
#define LEAST_TRAFFIC_GBPS 0.01
/* From about here one TCP stream is bound by its CPU, however fast the link is. */
#define BUSY_TCP_GBPS 5
/* A rank that only waits still has its watchdog threads. */
#define IDLE_CPUS 0.01
#define TCP_RESENT_SHARE 0.01
#define LEAST_TCP_SEGMENTS 1000
/* Of a trace's time, in transfers that the GPU's other work does not hide. */
#define LIMITING_TRANSFER_SHARE 0.3

static VD_PRINTF(3, 4) bool answer(struct vd_result *result, enum vd_likelihood likelihood,
				   const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	result->network_limit = likelihood;
	result->network_limit_reason = vd_format_list(format, arguments);
	va_end(arguments);
	return true;
}

/* The highest-ranked warning or error with one of the causes, which end in VD_NO_CAUSE. */
static const struct vd_finding *fault_among(const struct vd_result *result,
					    const enum vd_cause_id *causes)
{
	vd_for_each(finding, &result->findings) {
		for (const enum vd_cause_id *cause = causes; *cause; cause++) {
			if (finding->cause == *cause &&
			    (finding->severity != VD_NOTE || finding->ignored))
				return finding;
		}
	}
	return NULL;
}

#define FAULT(result, ...) \
	fault_among(result, (const enum vd_cause_id[]){ __VA_ARGS__, VD_NO_CAUSE })

static bool answer_by(struct vd_result *result, enum vd_likelihood likelihood,
		      const struct vd_finding *fault)
{
	return fault && answer(result, likelihood, "%s", vd_cause(fault->cause)->title);
}

static bool decide_by_traces(struct vd_result *result)
{
	const struct vd_traces_view *view = result->views.traces;
	bool late = FAULT(result, VD_RANK_BEHIND);
	double wait = 0, transfer = 0, exposed = 0;

	vd_for_each(rank, &view->traced_ranks) {
		wait = fmax(wait, rank->wait_share.value);
		transfer = fmax(transfer, rank->transfer_share.value);
		exposed = fmax(exposed,
			       fmin(rank->transfer_share.value, 1 - rank->compute_share.value));
	}
	if (late && wait >= exposed)
		return answer(
			result, VD_UNLIKELY,
			"ranks wait for a late one for %.0f%% of the time, and transfers take "
			"%.0f%%",
			100 * wait, 100 * transfer);
	if (view->gap)
		return answer(result, VD_CANNOT_TELL, "%.*s", (int)strcspn(view->gap, ";"),
			      view->gap);
	if (exposed >= LIMITING_TRANSFER_SHARE)
		return answer(result, VD_LIKELY,
			      "transfers take %.0f%% of the time after the last rank has arrived, "
			      "and waiting for it %.0f%%",
			      100 * transfer, 100 * wait);
	if (transfer >= LIMITING_TRANSFER_SHARE)
		return answer(result, VD_UNLIKELY,
			      "transfers take %.0f%% of the time, but the GPUs compute meanwhile",
			      100 * transfer);
	return answer(result, VD_UNLIKELY,
		      "transfers take %.0f%% of the time, and waiting for other ranks %.0f%%",
		      100 * transfer, 100 * wait);
}

static double load_gbps(const struct vd_job_link *link)
{
	return fmax(link->tx_gbps.value, link->rx_gbps.value);
}

static bool is_on_tcp(const struct vd_running_job *job)
{
	return vd_is_false(vd_running_job_has_verbs(job));
}

/* A quiet network clears nothing if some ranks were not seen at work. */
static bool doubt_the_ranks(struct vd_result *result)
{
	int64_t watched = 0;

	vd_for_each(machine, &result->evidence->machines)
		watched += machine->job ? (int64_t)machine->job->processes.count : 0;
	vd_for_each(machine, &result->evidence->machines) {
		const struct vd_running_job *job = machine->job;

		if (job && job->ranks.known && job->ranks.value != watched)
			return answer(
				result, VD_CANNOT_TELL,
				"the job on %s has %lld ranks, and vmdiag saw %lld; one that is "
				"gone, or is slow on another node, would look the same",
				machine->name, (long long)job->ranks.value, (long long)watched);
		for (size_t i = 0; job && i < job->processes.count; i++) {
			const struct vd_job_process *process = &job->processes.at[i];

			if (process->cpus_used.known && process->cpus_used.value < IDLE_CPUS)
				return answer(
					result, VD_CANNOT_TELL,
					"process %d on %s used no CPU time, so it is stopped or "
					"waits for something",
					process->pid, machine->name);
		}
	}
	return false;
}

static bool decide_by_ranks(struct vd_result *result)
{
	bool on_one_node = true;

	vd_for_each(machine, &result->evidence->machines) {
		if (!machine->job)
			continue;
		on_one_node &= vd_is_false(machine->job->spans_nodes);
		vd_for_each(process, &machine->job->processes) {
			if (process->ended)
				return answer(result, VD_CANNOT_TELL,
					      "process %d on %s ended while it was watched",
					      process->pid, machine->name);
		}
	}
	return answer_by(result, VD_CANNOT_TELL, FAULT(result, VD_JOB_FAILED)) ||
	       answer_by(result, VD_UNLIKELY, FAULT(result, VD_RANK_BEHIND)) ||
	       (on_one_node &&
		(doubt_the_ranks(result) ||
		 answer(result, VD_UNLIKELY, "all ranks of the job are on one node")));
}

static bool tcp_resends(struct vd_result *result)
{
	vd_for_each(machine, &result->evidence->machines) {
		const struct vd_running_job *job = machine->job;

		if (!job || job->tcp_segments.value < LEAST_TCP_SEGMENTS || !is_on_tcp(job))
			continue;

		double share = (double)job->tcp_resent.value / (double)job->tcp_segments.value;

		if (share >= TCP_RESENT_SHARE)
			return answer(result, VD_LIKELY, "TCP on %s resent %.1f%% of its segments",
				      machine->name, 100 * share);
	}
	return false;
}

static bool answer_by_link(struct vd_result *result, enum vd_likelihood likelihood,
			   const struct vd_job_link *link)
{
	if (!link->busy_share.known)
		return answer(result, likelihood,
			      "%s on %s carries %s Gb/s, and its rate is not known (--link-rate)",
			      link->name, link->node, vd_number_text(load_gbps(link)).text);
	return answer(result, likelihood,
		      "the busiest link, %s on %s, carries %s Gb/s on average, %.0f%% of its rate",
		      link->name, link->node, vd_number_text(load_gbps(link)).text,
		      100 * link->busy_share.value);
}

/* Other traffic then says nothing of a job that has the verbs open. */
static bool rails_are_idle(const struct vd_job_view *view)
{
	bool has_rails = false;

	vd_for_each(link, &view->job_links) {
		if (!link->is_rail || is_on_tcp(link->machine->job))
			continue;
		if (load_gbps(link) >= LEAST_TRAFFIC_GBPS)
			return false;
		has_rails = true;
	}
	return has_rails;
}

static bool decide_by_links(struct vd_result *result)
{
	const struct vd_job_link *busiest = NULL, *unrated = NULL, *unread = NULL, *tcp = NULL;

	vd_for_each(link, &result->views.job->job_links) {
		if (!link->tx_gbps.known && !is_on_tcp(link->machine->job))
			unread = link;
		if (link->is_loopback || load_gbps(link) < LEAST_TRAFFIC_GBPS)
			continue;
		if (!link->busy_share.known)
			unrated = unrated && load_gbps(unrated) > load_gbps(link) ? unrated : link;
		else if (!busiest || link->busy_share.value > busiest->busy_share.value)
			busiest = link;
		if (!link->is_rail && link->tx_gbps.value >= BUSY_TCP_GBPS)
			tcp = link;
	}
	if (busiest && busiest->busy_share.value >= BUSY_LINK_SHARE)
		return answer_by_link(result, VD_LIKELY, busiest);
	if (answer_by(result, VD_UNLIKELY, FAULT(result, VD_CPU_THROTTLED, VD_GPU_SLOWDOWN)))
		return true;
	if (unread)
		return answer(result, VD_CANNOT_TELL, "%s on %s shows no counters of its traffic",
			      unread->name, unread->node);
	if (unrated)
		return answer_by_link(result, VD_CANNOT_TELL, unrated);
	if (tcp)
		return answer(result, VD_CANNOT_TELL,
			      "%s on %s sends %s Gb/s by TCP, which may be all that TCP can do",
			      tcp->name, tcp->node, vd_number_text(tcp->tx_gbps.value).text);
	if (!busiest)
		return answer(
			result, VD_CANNOT_TELL,
			"next to nothing crossed the network, so the job hangs, or was between "
			"collectives");
	if (rails_are_idle(result->views.job))
		return answer(
			result, VD_CANNOT_TELL,
			"the rails are idle, so the job hangs, or is part of the %s Gb/s that "
			"%s on %s carries by TCP",
			vd_number_text(load_gbps(busiest)).text, busiest->name, busiest->node);
	if (busiest->busy_share.value >= IDLE_LINK_SHARE)
		return answer_by_link(result, VD_CANNOT_TELL, busiest);
	return doubt_the_ranks(result) || answer_by_link(result, VD_UNLIKELY, busiest);
}

static bool decide_by_job(struct vd_result *result)
{
	return decide_by_ranks(result) ||
	       answer_by(result, VD_LIKELY,
			 FAULT(result, VD_SOCKET_FALLBACK, VD_NIC_PAUSING_NETWORK,
			       VD_NETWORK_PAUSING_NIC, VD_NIC_PCIE_STALLED, VD_PACKET_LOSS,
			       VD_LINK_ERRORS, VD_PORT_DOWN, VD_PORT_SLOW)) ||
	       tcp_resends(result) || decide_by_links(result);
}

void vd_network_limit_decide(struct vd_result *result)
{
	const struct vd_traces_view *traces = result->views.traces;

	result->network_limit = VD_NOT_ASKED;
	vd_set(&result->network_limit_reason, NULL);
	/* Whole traces time the transfers, where counters only suggest how long they take. */
	if (result->views.job->nodes && (!traces->compared || traces->gap))
		decide_by_job(result);
	else if (traces->traced_ranks.count)
		decide_by_traces(result);
}
