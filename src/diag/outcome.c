/* Not finding a known fault clears nothing: a result is clean only if no doubt below applies. */
#include "diag/outcome.h"

#include "diag/headline.h"
#include "diag/network_limit.h"
#include "diag/next.h"

#include <ctype.h>

/* The check that shows whether a family of rules saw what it inspects. */
static const struct {
	enum vd_family family;
	enum vd_cause_id cause;
	const char *subject;
} inspected[] = {
	{ VD_RULES_PCIE, VD_ACS_REDIRECT_ON, "The PCIe path between GPU and NIC" },
	{ VD_RULES_PORTS, VD_PORT_DOWN, "The state of the RDMA ports" },
	{ VD_RULES_COUNTERS, VD_PACKET_LOSS, "The ports' traffic" },
	{ VD_RULES_GPU, VD_GPU_ECC, "The state of the GPUs" },
	{ VD_RULES_BINDING, VD_CPU_BINDING, "The binding of the ranks" },
};

static bool undecided(struct vd_result *result, const char *format, ...) VD_PRINTF(2, 3);

static bool undecided(struct vd_result *result, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	result->outcome_reason = vd_format_list(format, arguments);
	va_end(arguments);
	result->outcome = VD_OUTCOME_UNDECIDED;
	return true;
}

/* A check's reason says what is missing and then, after a semicolon, how to get it. */
static bool undecided_by_gap(struct vd_result *result, const struct vd_unchecked *gap,
			     const char *subject)
{
	const char *advice = vd_after(gap->reason, "; ");
	int length = (int)strcspn(gap->reason, advice ? ";" : "");

	if (advice && *advice)
		vd_next(result, VD_AT_JOB, NULL, "%c%s.", toupper((unsigned char)*advice),
			advice + 1);
	else
		vd_next_explain(result, gap->id);
	return undecided(result, "%s could not be judged: %s%.*s.", subject,
			 vd_starts(gap->reason, "needs ") ? "it " : "", length, gap->reason);
}

static bool is_incomplete(struct vd_result *result)
{
	const struct vd_skipped *missing = vd_evidence_missing(result->evidence);

	if (!missing)
		return false;
	if (result->evidence->inputs.count)
		vd_next(result, VD_AT_JOB, NULL, "Repeat the measurement behind these files.");
	else
		vd_next_repeat(result, NULL, "Once that is put right, run it again.");
	return undecided(result, "A measurement is missing. %s: %s.",
			 vd_or(missing->step, "A step"),
			 vd_or(missing->reason, "no reason was saved"));
}

static bool job_is_unfinished(struct vd_result *result, const struct vd_nccl_run *run)
{
	const struct vd_nccl_job *job = run->job;
	const char *file = vd_or(job->file, "its output");

	if (run->failure) {
		vd_next(result, VD_AT_JOB, NULL,
			"Start from that line, and from the earliest NCCL WARN of any rank.");
		return undecided(result,
				 "The job failed, for a reason that vmdiag does not know: %s",
				 run->failure);
	}
	if (vd_nccl_find_event(job, VD_NCCL_CANCELLED, NULL) &&
	    (!job->test || job->test->finished)) {
		vd_next(result, VD_AT_JOB, NULL,
			"If it hung until then, give its whole output with NCCL_DEBUG=INFO.");
		return undecided(result, "The scheduler cancelled the job in %s.", file);
	}
	if (!job->test && !job->has_log && vd_nccl_find_event(job, VD_NCCL_OTHER_WARNING, NULL)) {
		vd_next(result, VD_AT_JOB,
			"export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET,GRAPH",
			"Run the job again with a full log.");
		return undecided(
			result,
			"%s holds only warnings, and does not show whether the job went on.", file);
	}
	if (!job->test || job->test->finished || (!job->hosts.count && !job->test->rows.count))
		return false;
	if (!vd_nccl_crosses_nodes(job) && !job->test->rows.count)
		vd_next(result, VD_AT_JOB, "export NCCL_P2P_DISABLE=1",
			"If the file is cut short, give all of it. If the job hung, run it again "
			"without direct copies between the GPUs. If it then runs, `sudo vmdiag "
			"pci` shows what blocks them.");
	else
		vd_next_check(result, "If the file is cut short, give all of it. If the job hung, "
				      "find the layer at which traffic stops.");
	return undecided(result, "The job in %s did not reach its end.", file);
}

static bool a_job_is_unfinished(struct vd_result *result)
{
	vd_for_each(run, &result->views.nccl->nccl_runs) {
		if (job_is_unfinished(result, run))
			return true;
	}
	return false;
}

/* One report from RAS cannot tell a job that hangs from one that is between two calls. */
static bool a_job_may_hang(struct vd_result *result)
{
	const struct vd_finding *behind = vd_result_find(result, VD_RANK_BEHIND);

	if (!behind || behind->ignored)
		return false;
	vd_next(result, VD_AT_JOB, "ncclras -v >ras-later.txt",
		"Take a second report a minute later, and diagnose the two together.");
	return undecided(result, "Some ranks are behind the others, but the job may be moving.");
}

static bool a_flow_failed(struct vd_result *result)
{
	vd_for_each(finding, &result->findings) {
		if (finding->ignored)
			return false;
	}
	if (!(result->families & VD_RULES_FLOWS) || !result->views.rdma->failed_flows.count)
		return false;
	vd_next_check(result, "Find the layer at which traffic stops.");
	return undecided(result, "An RDMA flow did not run to its end.");
}

/* A file of an unknown kind, such as a README, raises no doubt. One that could not be read does. */
static bool an_input_is_partly_read(struct vd_result *result)
{
	vd_for_each(input, &result->evidence->inputs) {
		if (!input->note && !input->unread.value &&
		    (!input->unused || vd_same(input->kind, "unknown")))
			continue;
		vd_next(result, VD_AT_JOB, NULL,
			"Give the whole output behind %s, as the tool printed it.", input->file);
		return undecided(result, "%s leaves a doubt: %s.", input->file,
				 vd_or(input->note, input->unused));
	}
	return false;
}

/* With --ignore the user accepts a fault, and so the bandwidth that it costs. */
static bool loss_is_accepted(const struct vd_result *result)
{
	vd_for_each(finding, &result->findings) {
		if (!finding->ignored)
			continue;
		for (enum vd_step step = 0; step < VD_STEP_COUNT; step++) {
			if (finding->cause == VD_UNEXPLAINED_LOSS ||
			    vd_cause_accounts_for(finding->cause, step))
				return true;
		}
	}
	return false;
}

static bool rate_is_unknown(struct vd_result *result)
{
	if (result->evidence->link_rate_gbps.known) {
		vd_next(result, VD_AT_JOB, "ibv_devinfo -v >ports.txt",
			"List the ports of a node, and add that file.");
		return undecided(result, "It is not known how many ports a node has.");
	}
	vd_next_repeat(result, "--link-rate 400",
		       "State what one port can carry, in Gb/s: --link-rate 400 for 400G ports.");
	return undecided(result, "The ports' real rate is not known, so there is nothing to hold "
				 "the bandwidth against.");
}

static bool is_short(struct vd_result *result)
{
	if (loss_is_accepted(result))
		return false;
	vd_for_each(note, &result->findings) {
		if (note->cause == VD_PERFTEST_NOT_REPRESENTATIVE ||
		    note->loss_gbytes_s.value > 0) {
			vd_next_from_finding(result, note);
			return undecided(result, "%s", note->summary);
		}
	}
	vd_next_check(result, "Measure layer by layer, to see at which one the bandwidth goes.");
	return undecided(result, "No warning or error accounts for the bandwidth that is missing.");
}

static bool figure_is_open(struct vd_result *result, const struct vd_headline *figure)
{
	const struct vd_unchecked *gap = vd_result_gap(result, VD_UNEXPLAINED_LOSS);
	const struct vd_budget *budget = vd_result_budget(result);

	/* Where the hardware is unknown, a baseline says what to expect. */
	if (figure->grade == VD_GRADE_UNDECIDED &&
	    vd_strings_has(&result->passed, vd_cause(VD_BELOW_BASELINE)->id))
		return false;
	if (figure->grade == VD_GRADE_UNDECIDED && !figure->run)
		return rate_is_unknown(result);
	if (figure->grade == VD_GRADE_UNDECIDED) {
		vd_next_measure(result, figure->run->grading.missing_command,
				vd_or(figure->run->grading.missing, "State the hardware."));
		return undecided(result, "Too little is known to call that figure good or bad.");
	}
	/* The budget of vmdiag's own steps may have left one out, or found one too unsteady. */
	if (gap && budget && budget->ceiling_gbytes_s.known && result->evidence->roster &&
	    !loss_is_accepted(result))
		return undecided_by_gap(result, gap, "The bandwidth");
	return figure->grade == VD_GRADE_SLOW && is_short(result);
}

/* Another tool's copies are graded by the product, also where no rule knows their links. */
static bool copies_are_as_expected(const struct vd_result *result)
{
	vd_for_each(all, &result->views.gpu->gpu_ceilings) {
		const struct vd_copy_grade *host = all->host_copies, *peer = all->peer_copies;

		if ((!host && !peer) || (host && host->grading.grade != VD_GRADE_AS_EXPECTED) ||
		    (peer && peer->grading.grade != VD_GRADE_AS_EXPECTED))
			return false;
	}
	return true;
}

static bool a_copy_is_open(struct vd_result *result)
{
	const struct vd_unchecked *gap = vd_result_gap(result, VD_GPU_PCIE_SLOW);

	if (copies_are_as_expected(result))
		return false;
	if (!gap)
		gap = vd_result_gap(result, VD_GPU_COPY_SLOW);
	return gap && undecided_by_gap(result, gap, "The speed of the GPUs' copies");
}

static bool mark_is_untried(struct vd_result *result)
{
	bool tried = !result->evidence->stated.min_busbw_gbytes_s.known;

	vd_for_each(run, &result->views.nccl->nccl_runs)
		tried |= run->busbw_gbytes_s.known;
	vd_for_each(table, &result->views.sweep->sweeps)
		tried |= table->grading.expected &&
			 !vd_sweep_is_inside_a_node(result->views.sweep, table);
	if (tried)
		return false;
	vd_next_check(result, "Measure NCCL on real nodes, or add the output of nccl-tests.");
	return undecided(result, "There is no bus bandwidth to hold against --min-busbw.");
}

static bool clean(struct vd_result *result, const char *reason)
{
	result->outcome = VD_OUTCOME_CLEAN;
	result->outcome_reason = vd_copy(reason);
	return true;
}

/* Decides the outcome of a result that holds bandwidths, and is false for any other. */
static bool decide_by_bandwidth(struct vd_result *result)
{
	struct vd_headline figure = vd_headline_of(result);
	bool copies = result->families & VD_RULES_GPU && result->views.gpu->gpu_ceilings.count;

	if ((figure.what && figure_is_open(result, &figure)) || (copies && a_copy_is_open(result)))
		return true;
	if (figure.grade == VD_GRADE_SLOW)
		return clean(result, "The only faults are those that --ignore accepts.");
	if (figure.grade == VD_GRADE_UNDECIDED)
		return clean(result, "No bandwidth is below the baseline's.");
	if (figure.what)
		return clean(result, "Every bandwidth is as expected, and no fault was found.");
	return copies && clean(result, "The GPUs' copies are as fast as expected.");
}

static void next_for_the_limit(struct vd_result *result)
{
	if (result->network_limit == VD_LIKELY)
		vd_next_check(result,
			      "Once the job has ended, see whether the network gives what its "
			      "hardware should.");
	else
		vd_next(result, VD_AT_JOB, NULL,
			"Record a few steps on every rank with PyTorch's profiler, and give the "
			"traces to `vmdiag diagnose`.");
}

static bool decide_by_job(struct vd_result *result)
{
	if (!result->views.job->nodes && result->families & VD_RULES_JOB &&
	    !(result->families & VD_RULES_BUDGET)) {
		vd_next(result, VD_AT_JOB, NULL,
			"Run it where the ranks run, as their user, or give it a rank's process "
			"id.");
		return undecided(result, "No running job was found.");
	}
	if (!result->views.job->nodes)
		return false;
	if (result->network_limit == VD_UNLIKELY)
		return clean(result, "The job shows no fault while it runs.");
	next_for_the_limit(result);
	return undecided(result, "The job shows no fault, but watching it does not show that the "
				 "network is as fast as it should be.");
}

/* A trace does not show the links that its transfers took, so it never clears them. */
static bool decide_by_traces(struct vd_result *result)
{
	const struct vd_unchecked *gap = vd_result_gap(result, VD_RANK_BEHIND);

	if (!result->evidence->traces.count)
		return false;
	if (gap)
		return undecided_by_gap(result, gap, "Whether a rank is late");
	if (result->network_limit == VD_LIKELY)
		next_for_the_limit(result);
	else
		vd_next(result, VD_AT_JOB, NULL,
			"If the job is slow, look at what the ranks do between collectives, in a "
			"trace viewer.");
	return undecided(result, "No one rank keeps the others waiting. Traces do not show what "
				 "the links should carry.");
}

static bool decide_by_comparison(struct vd_result *result)
{
	const struct vd_comparison *comparison = result->views.compare->baseline;

	if (!comparison)
		return false;
	if (comparison->figures.count && !vd_comparison_lost_a_figure(comparison))
		return clean(result, "No bandwidth is below the baseline's.");
	if (result->families != VD_RULES_BASELINE)
		return false;
	vd_next(result, VD_AT_JOB, NULL, "Compare two results of the same measurement.");
	return undecided(result, comparison->figures.count ?
					 "Some of the baseline's measurements are missing." :
					 "The two have no bandwidth in common.");
}

/* That no setting helps does not show that the baseline is good. A rehearsal asks neither. */
static bool decide_by_sweeps(struct vd_result *result)
{
	vd_for_each(table, &result->views.sweep->sweeps) {
		const struct vd_grading *grading = &table->grading;

		if (table->sweep->rehearsal)
			return clean(result,
				     "The rehearsal ran to its end. It measures no network.");
		if (grading->grade != VD_GRADE_UNDECIDED)
			continue;
		vd_next_measure(result, grading->missing_command,
				vd_or(grading->missing, "State the hardware."));
		return undecided(result, "No setting that was tried shows a fault, but too little "
					 "is known to call the bandwidth good or bad.");
	}
	return clean(result, "No setting that was tried shows a fault.");
}

static bool decide_by_pairs(struct vd_result *result)
{
	vd_for_each(pairing, &result->views.pair_matrix->pair_matrices) {
		if (pairing->found->complete && pairing->shown.count && !pairing->contradicts_tree)
			continue;
		vd_next(result, VD_AT_HOST, "sudo vmdiag capture -o host.json",
			"Capture the real PCIe tree, and give it to `vmdiag topo` with --host.");
		return undecided(
			result, "The pairs of GPU and NIC on %s are not confirmed: %s.",
			pairing->node,
			vd_or(pairing->no_file, "the tree does not show those that were measured"));
	}
	return clean(result, "No measured pair of GPU and NIC contradicts the tree.");
}

/* These commands compare settings or paths with each other. */
static bool decide_by_survey(struct vd_result *result)
{
	const struct vd_evidence *evidence = result->evidence;

	if (result->families & VD_RULES_BUDGET)
		return false;
	if (evidence->sweeps.count)
		return decide_by_sweeps(result);
	if (result->call.measures && result->views.pair_matrix->pair_matrices.count)
		return decide_by_pairs(result);
	return (evidence->storage_runs.count || evidence->tcp_runs.count) &&
	       clean(result, "The measurements ran to their end. To hold them against an "
			     "earlier result, add --baseline.");
}

static bool host_is_hidden(struct vd_result *result)
{
	if (!(result->families & VD_RULES_PCIE) || !vd_result_gap(result, VD_ACS_REDIRECT_ON))
		return false;
	vd_for_each(host, &result->model->hosts) {
		if (host->role != VD_ROLE_GUEST)
			continue;
		vd_next(result, VD_AT_HOST, "sudo vmdiag capture -o host.json",
			"Capture the real PCIe tree, and give it to `vmdiag diagnose` with "
			"--host.");
		return undecided(result, "A VM cannot see the PCIe path between GPU and NIC.");
	}
	return false;
}

static bool shows_a_gpu(const struct vd_result *result)
{
	vd_for_each(host, &result->model->hosts) {
		if (host->gpus.count)
			return true;
	}
	return false;
}

/* Only a comparison of two topologies asks whether the guest's pairs are the real ones. */
static bool pairing_is_unknown(struct vd_result *result)
{
	const struct vd_unchecked *gap = vd_result_gap(result, VD_TOPO_PAIRING_WRONG);

	return result->families == VD_RULES_TOPO && result->evidence->machines.count > 1 && gap &&
	       undecided_by_gap(result, gap, "The guest's pairs of GPU and NIC");
}

static void decide_by_inspection(struct vd_result *result)
{
	bool seen =
		result->families == VD_RULES_TOPO && result->passed.count && shows_a_gpu(result);

	if (host_is_hidden(result) || pairing_is_unknown(result))
		return;
	for (size_t i = 0; i < VD_COUNT(inspected); i++) {
		const struct vd_unchecked *gap = vd_result_gap(result, inspected[i].cause);

		if (!(result->families & inspected[i].family))
			continue;
		seen |= !gap;
		/* A command that inspects several things may meet a machine that lacks one. */
		if (gap && (result->families == inspected[i].family || gap->specific)) {
			undecided_by_gap(result, gap, inspected[i].subject);
			return;
		}
	}
	if (seen) {
		clean(result, "What this command inspects is in order. It measures no bandwidth.");
		return;
	}
	vd_next(result, VD_AT_JOB, NULL,
		"Run it on a node that has GPUs, or on such a node's files.");
	undecided(result, "Nothing that this command inspects could be seen.");
}

static bool measured_tcp(const struct vd_evidence *evidence)
{
	vd_for_each(run, &evidence->tcp_runs) {
		if (run->unbound_gbps.known)
			return true;
	}
	return false;
}

static void ask_for_a_bandwidth(struct vd_result *result)
{
	const struct vd_evidence *evidence = result->evidence;

	if (!result->call.measures) {
		vd_next_check(result, "Measure it, or add the output of nccl-tests.");
		undecided(result,
			  "These files show no fault, but hold no bandwidth that can be judged.");
		return;
	}
	vd_next(result, VD_AT_JOB, NULL, "Run it on nodes that have GPUs or RDMA ports.");
	undecided(result, "%s could be measured%s%s.",
		  measured_tcp(evidence) ? "Only TCP" : "No bandwidth",
		  evidence->skipped.count ? ": " : "",
		  evidence->skipped.count ? vd_or(evidence->skipped.at->reason, "") : "");
}

void vd_outcome_decide(struct vd_result *result)
{
	vd_set(&result->outcome_reason, NULL);
	vd_fix_free(vd_steal(&result->next));
	vd_network_limit_decide(result);
	if (vd_result_count(result, VD_ERROR) || vd_result_count(result, VD_WARNING)) {
		result->outcome = VD_OUTCOME_FAULTS;
		vd_next_from_finding(result, result->findings.at);
		return;
	}
	if (is_incomplete(result) || a_job_is_unfinished(result) || a_job_may_hang(result) ||
	    a_flow_failed(result) || an_input_is_partly_read(result) || mark_is_untried(result) ||
	    decide_by_bandwidth(result) || decide_by_job(result) || decide_by_traces(result) ||
	    decide_by_comparison(result) || decide_by_survey(result))
		return;
	if (result->call.measures || result->families & VD_RULES_BUDGET)
		ask_for_a_bandwidth(result);
	else
		decide_by_inspection(result);
}
