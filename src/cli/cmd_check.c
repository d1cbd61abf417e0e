#include "cli/command.h"

#include "base/file.h"
#include "cli/proven.h"
#include "reports/counters.h"
#include "reports/fleet.h"
#include "reports/gpu.h"
#include "reports/paths.h"
#include "reports/pci.h"
#include "reports/rdma.h"
#include "reports/sweep.h"
#include "run/check.h"
#include "run/check_fixes.h"

static const struct vd_option options[] = {
	VD_FLAG("quick", struct vd_check_options, quick,
		"shorter and fewer steps, one launch of NCCL, and no sweep"),
	VD_REAL("seconds", "S", struct vd_check_options, seconds, 0.1, 600,
		"how long each RDMA step measures"),
	VD_REAL("budget", "S", struct vd_check_options, budget_s, 1, 604800,
		"end within this many seconds (default: as long as NCCL's launches take)"),
	VD_REAL("start-timeout", "S", struct vd_check_options, start_timeout_s, 0.1, 86400,
		"call NCCL hung if it has not started after this many seconds (default 120)"),
	VD_COMMAS("nic", "A,B", struct vd_check_options, choice.nics,
		  "use only these NICs in the RDMA steps"),
	VD_STRING("topo-file", "FILE", struct vd_check_options, topo_file,
		  "try this repaired topology, from 'vmdiag topo --emit nccl'"),
	VD_STRING("conf", "FILE", struct vd_check_options, conf,
		  "write the proven settings here (default: check-TIME.conf, if any are proven)",
		  .replaceable = true),
	VD_STRING("nccl-lib", "PATH", struct vd_check_options, nccl_path, "libnccl, or its folder"),
	VD_STRING("cuda-lib", "PATH", struct vd_check_options, cuda_path,
		  "libcudart, or its folder"),
	{ 0 },
};

/* The verdict and its budget fit a screen. A file, or --verbose, has what they rest on too. */
static void report(struct vd_term *term, const struct vd_result *result)
{
	vd_report_fleet(term, result);
	if (!term->verbose && term->out == stdout) {
		if (result->evidence->tcp_runs.count)
			vd_report_transports(term, result);
		vd_report_sweep_brief(term, result);
		return;
	}
	vd_report_pci(term, result);
	vd_report_gpu(term, result);
	vd_report_rdma(term, result);
	vd_report_transports(term, result);
	vd_report_counters_moved(term, result);
	vd_report_sweep(term, result);
}

static int check_files(const struct vd_call *call, const struct vd_check_options *args,
		       struct vd_error *err)
{
	if (args->quick && (args->topo_file || args->conf))
		return vd_fail(err, VD_ERR_USAGE, "--quick tries no fixes, so leave out %s",
			       args->conf ? "--conf" : "--topo-file");
	if (args->conf && vd_call_check_file(call, args->conf, VD_CONTENT_CONF, err))
		return -1;

	vd_autofree char *text =
		args->topo_file ? vd_file_read(args->topo_file, VD_MOST_TOPO_FILE_BYTES, err) :
				  NULL;

	if (args->topo_file && !text)
		return vd_context(err, "--topo-file");
	if (text && !vd_has(text, "<system"))
		return vd_fail(err, VD_ERR_INPUT,
			       "--topo-file: %s has no <system> element, so it is no file for NCCL",
			       args->topo_file);
	return 0;
}

static int run(struct vd_call *call, void *values, struct vd_error *err)
{
	const struct vd_check_options *args = values;
	struct vd_error unsaved = { 0 };
	int status = 0;

	if (check_files(call, args, err))
		return -1;

	struct vd_cluster *cluster =
		vd_launch_nodes(call, VD_USES_PORTS | VD_USES_GPUS, &status, err);

	if (!cluster)
		return status;
	vd_check(cluster, call->evidence, args, &call->progress);
	vd_cluster_free(cluster);
	/* The verdict matters more than that file, and shows the same settings. */
	if (vd_call_save_proven(call, args->conf, args->topo_file, &unsaved))
		vd_strings_add(&call->last_words, unsaved.message);
	return vd_finish(call, VD_RULES_ALL, report, err);
}

const struct vd_command vd_check_command = {
	.name = "check",
	.usage = "[-N NODES] [OPTION]...",
	.summary = "find where the bandwidth is lost: inspect, measure, sweep",
	.description =
		"Inspects every node, then measures with one more difficulty at each step, from "
		"one NIC on host memory to an NCCL ring, and tries the NCCL settings that most "
		"often expose a fault. Then it tries the fixes that a job can apply. It ends with "
		"one ranked verdict, the loss budget, and a file of the settings that it proved. "
		"It takes about 3 minutes, or more where NCCL is slow to start, and loads every "
		"NIC and GPU while it runs. Use three nodes or more if you can, and run it as "
		"root.",
	.examples = "sudo vmdiag check\n"
		    "vmdiag check -N 3 -o result.json\n"
		    "vmdiag check --hosts 'gpu[01-16]' --quick -o report.html",
	.options = options,
	.args_bytes = sizeof(struct vd_check_options),
	.takes = VD_TAKES_ENV | VD_TAKES_LINK_RATE | VD_TAKES_PASS_MARK | VD_TAKES_LAUNCH |
		 VD_TAKES_BASELINE,
	.measures = true,
	.loads = "rdma. nccl. tcp. gpu.copies",
	.run = run,
};
