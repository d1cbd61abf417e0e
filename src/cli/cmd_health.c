#include "cli/command.h"

#include "base/clock.h"
#include "cli/redaction.h"
#include "cli/status.h"
#include "reports/health.h"
#include "run/drain.h"
#include "run/gpu.h"
#include "run/health.h"

enum mode {
	REPORT,
	SLURM,
	PROLOG,
	NAGIOS,
	NPD,
	NFD
};
static const char *const mode_names[] = { "", "slurm", "prolog", "nagios", "npd", "nfd", NULL };

enum nagios_state {
	NAGIOS_OK,
	NAGIOS_WARNING,
	NAGIOS_CRITICAL,
	NAGIOS_UNKNOWN
};
static const char *const nagios_names[] = { "OK", "WARNING", "CRITICAL", "UNKNOWN" };

static const struct convention {
	double timeout_s; /* for NVML: within the time after which the caller kills a check */
	size_t line_bytes;
	bool evicts; /* a failure takes the node out of service */
	int blind_status; /* where too little could be checked */
	bool ask_twice; /* the caller's time allows for two of NVML's deadlines */
} conventions[] = {
	[REPORT] = { 20, .ask_twice = true },
	/* Any status but 0 from a prolog drains, and a check that cannot run is no fault. */
	[SLURM] = { 20, 200, true, 0, .ask_twice = true },
	[PROLOG] = { 20, 200, true, 0, .ask_twice = true },
	[NAGIOS] = { 8, 400, false, NAGIOS_UNKNOWN },
	[NPD] = { 4, 80, true, 2 },
	[NFD] = { 20, 200, true, VD_EXIT_NOT_MEASURED, .ask_twice = true },
};

struct health_args {
	unsigned mode;
	struct vd_strings fail_on;
	struct vd_health_plan plan;
};

static const struct vd_option options[] = {
	VD_CHOICE("mode", "CALLER", struct health_args, mode, mode_names,
		  "answer and exit as this caller expects; slurm also drains the node, and nfd "
		  "gives node labels"),
	VD_COMMAS("fail-on", "WHAT,...", struct health_args, fail_on,
		  "broken, error, warning, never, or ids (default: broken for slurm, prolog, "
		  "npd and nfd; else warning)"),
	VD_REAL("seconds", "S", struct health_args, plan.window_s, 0.05, 3600,
		"how long to watch the counters (default 0.4)"),
	VD_REAL("timeout", "S", struct health_args, plan.nvml_timeout_s, 0.1, 3600,
		"seconds to wait for the GPU driver (default 20; nagios 8; npd 4)"),
	VD_REAL("max-age", "S", struct health_args, plan.max_age_s, 1, 1e9,
		"leave out Xids and IOMMU faults older than this (default: all since boot)"),
	{ 0 },
};

static int finish_nagios(const struct vd_result *result, const struct vd_health *health,
			 const char *line, bool quiet)
{
	enum nagios_state state = health->blind ? NAGIOS_UNKNOWN : NAGIOS_OK;

	if (health->failures.count)
		state = NAGIOS_WARNING;
	vd_for_each(failure, &health->failures) {
		if ((*failure)->severity == VD_ERROR)
			state = NAGIOS_CRITICAL;
	}
	if (!quiet)
		printf("VMDIAG %s - %s | errors=%zu warnings=%zu\n", nagios_names[state], line,
		       vd_result_count(result, VD_ERROR), vd_result_count(result, VD_WARNING));
	return (int)state;
}

static int finish_with_labels(struct vd_call *call, const struct vd_health *health,
			      struct vd_error *err)
{
	vd_autofree char *labels = vd_health_labels(health, time(NULL));

	if (vd_call_deliver(call, VD_CONTENT_REPORT, labels, err))
		return -1;
	if (health->failures.count)
		return VD_EXIT_FOUND;
	return health->blind ? conventions[NFD].blind_status : VD_EXIT_CLEAN;
}

static int finish_in_one_line(const struct vd_call *call, enum mode mode,
			      const struct vd_result *result, const struct vd_health *health,
			      struct vd_error *err)
{
	vd_autofree char *line = vd_health_line(health, conventions[mode].line_bytes);
	vd_autofree char *reason = vd_format("%s%s", mode == NPD ? "" : VD_DRAIN_PREFIX, line);

	if (mode == NAGIOS)
		return finish_nagios(result, health, line, call->json);
	if (!call->json)
		puts(reason);
	if (!health->failures.count)
		return health->blind ? conventions[mode].blind_status : VD_EXIT_CLEAN;
	return mode == SLURM && vd_drain_this_node(reason, err) < 0 ? -1 : VD_EXIT_FOUND;
}

static int finish(struct vd_call *call, enum mode mode, const struct vd_health_policy *policy,
		  struct vd_error *err)
{
	vd_auto(vd_result) struct vd_result *result =
		vd_call_diagnose(call, VD_HEALTH_RULES | VD_RULES_FLEET);
	vd_autohealth struct vd_health health = vd_health_judge(result, policy);
	struct vd_error unsaved = { 0 };

	if (mode == REPORT) {
		int status = vd_call_conclude(call, result, vd_report_health, err);

		if (status < 0 || status == VD_EXIT_NOT_MEASURED)
			return status;
		return health.failures.count ? VD_EXIT_FOUND : VD_EXIT_CLEAN;
	}
	/* A full disk must not decide whether a node is drained. */
	if (mode != NFD && vd_call_save(call, result, vd_report_health, &unsaved))
		vd_notice(&call->progress, "%s", unsaved.message);
	vd_status_erase();
	if (call->json)
		vd_call_print(call, result, vd_report_health);
	/* A check that was told to stop takes no action on half its evidence. */
	if (vd_interrupted()) {
		health.failures.count = 0;
		health.blind = "interrupted";
	}
	if (mode == NFD)
		return finish_with_labels(call, &health, err);
	return finish_in_one_line(call, mode, result, &health, err);
}

static int give_up(struct vd_call *call, enum mode mode, struct vd_error *err)
{
	vd_autofree char *cause = vd_call_public(call, err->message);
	const struct vd_health health = { .blind = cause };

	if (mode == REPORT || err->kind == VD_ERR_USAGE)
		return -1;
	if (mode == NFD)
		return finish_with_labels(call, &health, err);

	vd_autofree char *line = vd_health_line(&health, conventions[mode].line_bytes);

	printf("%s%s\n", mode == NAGIOS ? "VMDIAG UNKNOWN - " : "", line);
	return conventions[mode].blind_status;
}

static int run(struct vd_call *call, void *values, struct vd_error *err)
{
	struct health_args *args = values;
	const struct convention *convention = &conventions[args->mode];
	struct vd_health_policy policy = { .broken = convention->evicts,
					   .level = convention->evicts ? 0 : VD_WARNING,
					   .spare_fabric = convention->evicts };
	int status = 0;

	if (vd_health_policy_parse(&policy, &args->fail_on, err))
		return -1;
	if (convention->evicts && vd_launch_is_given(&call->nodes.launch))
		return vd_fail(
			err, VD_ERR_USAGE,
			"--mode %s judges the node that it runs on; leave out -N and --hosts",
			mode_names[args->mode]);
	if (args->plan.nvml_timeout_s == 0)
		args->plan.nvml_timeout_s = convention->timeout_s;
	args->plan.ask_twice = convention->ask_twice;
	if (args->mode != REPORT)
		call->progress.show = NULL;

	struct vd_cluster *cluster = vd_launch_nodes(call, 0, &status, err);

	if (!cluster)
		return status < 0 ? give_up(call, args->mode, err) : status;
	vd_health_collect(cluster, call->evidence, &args->plan);
	vd_cluster_free(cluster);
	if (vd_launch_is_given(&call->nodes.launch))
		vd_gpu_skip_hidden(call->evidence);
	return finish(call, args->mode, &policy, err);
}

static enum vd_content writes(const void *values)
{
	const struct health_args *args = values;

	return args->mode == NFD ? VD_CONTENT_REPORT : VD_CONTENT_NONE;
}

/* Whoever asks in a mode of its own asks about one node. */
static bool stays_alone(const struct vd_call *call, const void *values)
{
	const struct health_args *args = values;

	(void)call;
	return args->mode != REPORT;
}

const struct vd_command vd_health_command = {
	.name = "health",
	.usage = "[--mode CALLER] [OPTION]...",
	.summary = "check a node passively, within a second, also during a job",
	.description =
		"Checks PCIe, the RDMA ports and their counters, and each GPU's ECC, remapped "
		"rows, slowdown, NVLinks and Xids. It sends no traffic and opens no CUDA context. "
		"A driver that hangs is a finding. Run it as root, or ACS and the kernel log stay "
		"unread. --mode suits it to Slurm's HealthCheckProgram or prolog, to Nagios, or "
		"to Kubernetes' node-problem-detector or node-feature-discovery. By default a node "
		"is taken out of service "
		"only if it is broken: the fault was seen, is its own, and is still there.",
	.examples = "sudo vmdiag health\n"
		    "vmdiag health -N 64\n"
		    "vmdiag health --mode slurm --fail-on broken,gpu-slowdown",
	.options = options,
	.args_bytes = sizeof(struct health_args),
	.defaults = &(const struct health_args){ .plan.window_s = VD_HEALTH_WINDOW_S },
	.takes = VD_TAKES_LAUNCH | VD_TAKES_LINK_RATE,
	.writes = writes,
	.stays_alone = stays_alone,
	.run = run,
};
