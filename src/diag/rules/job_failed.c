/* Failures that lie in the job, its image or its launch. */
#include "diag/rules.h"
#include "diag/rules/shared/job_changes.h"
#include "diag/rules/shared/job_errors.h"
#include "diag/rules/shared/job_failures.h"
#include "diag/rules/shared/jobs.h"
#include "diag/rules/shared/rank_counts.h"
#include "diag/rules/shared/setbacks.h"
#include "diag/rules/shared/sweeps.h"
#include "diag/views/rdma_failures.h"

#define MOST_CITED 5

/* The watchdog's line does not name the group, and two groups may have come equally far. */
static bool check_calls(struct vd_verdict *v)
{
	const struct vd_evidence *e = v->model->evidence;
	static const struct vd_remedy compare_calls = {
		VD_AT_JOB,
		"Have PyTorch compare the calls and name the one that differs. Look for a branch, "
		"a parameter or a batch that only some ranks have.",
		.setting = "TORCH_DISTRIBUTED_DEBUG=DETAIL"
	};
	vd_autoseries struct vd_call_series all = vd_call_series_of(e);

	vd_for_each(series, &all) {
		const struct vd_nccl_progress *odd = vd_odd_call(series);

		if (!odd)
			continue;

		struct vd_finding *f = vd_found(
			v, VD_SUSPECTED, NULL,
			"The ranks timed out in the same collective, but differ in its kind or "
			"size. Then the fault is in the program, and not in the network.");

		vd_nccl_cite(f, NULL, series->at[0]->line);
		vd_nccl_cite(f, NULL, odd->line);
		f->loss_share = VD_NCCL_ALL_LOST;
		vd_job_advise(f, e->nccl_jobs.at, &compare_calls);
	}
	return false;
}

static bool compare_failures(struct vd_verdict *v, const struct vd_job_paths *old,
			     const struct vd_job_paths *now)
{
	if (now->failure && !old->failure)
		vd_fix(vd_found_change(v, "The job fails now, and did not before.",
				       now->failure->host, NULL, now->failure->line),
		       VD_AT_JOB, "Diagnose the later log, which names the cause where it can.");
	return now->logged && !now->failure;
}

static bool check_new_failure(struct vd_verdict *v)
{
	return vd_compare_job_paths(v, compare_failures);
}

/* The last row fits any line. */
static const struct first_step {
	const char *sign, *text, *command;
} first_steps[] = {
	{ "Couldn't connect to ", "Start the server first, with the same -p, and open that TCP "
				  "port. RDMA was not tried yet." },
	{ "Couldn't listen",
	  "Another server holds the TCP port. End it, or give both ends another -p.", "ss -ltnp" },
	{ "create QP", "The NIC refused the queue pair. Try no inline data (-I 0) and a lower -t. "
		       "EFA has no RC queue pairs, and needs -c SRD." },
	{ "CM", "With -R, give the address of the RDMA interface itself, or of its IPoIB "
		"interface, and start the server with -R too." },
	{ "device",
	  "perftest cannot open the NIC. It needs /dev/infiniband and libibverbs' provider, and -d "
	  "must name a device that this lists.",
	  "ibv_devinfo" },
	{ "", "Read the other end's output for an earlier error, and give both ends the same "
	      "release and options." },
};

static void judge_perftest(struct vd_verdict *v, const struct vd_flow_row *row)
{
	if ((row->fault.kind != VD_FAULT_SETUP && row->fault.kind != VD_FAULT_TRANSFER) ||
	    vd_perftest_has_no_route(row) || vd_failure_is_silence(row) ||
	    vd_failure_is_gpu_path(row))
		return;

	struct vd_finding *f = vd_found(v, VD_OBSERVED, vd_or(row->fault.nic, row->run->file),
					"perftest failed before its end.");
	const struct first_step *step = first_steps;

	vd_cite(f, "%s: %s", row->run->file, vd_or(row->fault.text, "it failed"));
	while (!vd_has(vd_or(row->fault.text, ""), step->sign))
		step++;
	vd_fix(f, VD_AT_JOB, step->text, .command = step->command);
	vd_fix(f, VD_AT_JOB, "Or let vmdiag start both ends, and name the layer that fails.",
	       .command = "vmdiag rdma -N 2");
}

static bool check_perftests(struct vd_verdict *v)
{
	return vd_each_failed_perftest(v, judge_perftest);
}

static void cite_bootstrap(struct vd_finding *f, const struct vd_evidence *e)
{
	vd_for_each(job, &e->nccl_jobs) {
		vd_for_each(host, &job->hosts) {
			if (host->bootstrap_line && f->evidence.count < MOST_CITED)
				vd_cite(f, "%s (on %s)", host->bootstrap_line, host->name);
		}
	}
}

static void report_failed_baseline(struct vd_verdict *v, const struct vd_sweep_table *table)
{
	const struct vd_sweep_row *baseline = vd_baseline_row(table);
	const struct vd_sweep_run *run = baseline->failure;
	bool unjoined = run->outcome == VD_RUN_HUNG && run->never_joined;
	struct vd_finding *f = vd_found(
		v, VD_MEASURED, NULL, "%s",
		unjoined ? "NCCL does not start: its ranks never finish joining." :
		run->outcome == VD_RUN_HUNG ? "NCCL starts, and then hangs." :
					      "NCCL crashes, with the settings as they are.");

	vd_for_each(node, &run->nodes)
		vd_finding_add(&f->subjects, *node);
	f->loss_share = vd_real(1);
	vd_cite(f, "%s", baseline->reason);
	if (run->log_end.count)
		vd_cite(f, "the log ends: %s", run->log_end.at[run->log_end.count - 1]);
	if (run->outcome == VD_RUN_HUNG && table->sweep->nodes.count == 1) {
		vd_fix(f, VD_AT_HOST,
		       "Test the node's GPUs and the links between them without NCCL.",
		       .command = "vmdiag gpu");
	} else if (unjoined) {
		cite_bootstrap(f, v->model->evidence);
		vd_fix(f, VD_AT_JOB,
		       "Set NCCL_SOCKET_IFNAME to an interface on which all nodes reach each "
		       "other, and open the firewall between them. If NCCL is only slow to start, "
		       "raise --start-timeout.",
		       .command = "ip -brief address");
	} else if (run->outcome == VD_RUN_HUNG) {
		vd_fix(f, VD_AT_JOB, "Test the path between GPUs and NICs without NCCL.",
		       .command = "vmdiag rdma -N 2 --all-nics --cuda");
	} else {
		vd_fix(f, VD_AT_JOB,
		       "Try another NCCL with --nccl-lib, or this one without its plugin.",
		       .command = "export NCCL_NET_PLUGIN=none", .undo = "unset NCCL_NET_PLUGIN");
	}
}

/* An error that NCCL returns is in its log, which has rules of its own. These two leave none. */
static bool check_baseline_ran(struct vd_verdict *v)
{
	bool judged = false;

	vd_for_each(table, &v->views->sweep->sweeps) {
		enum vd_sweep_verdict verdict = vd_baseline_row(table)->verdict;

		judged |= verdict == VD_ROW_BASELINE;
		if (verdict == VD_ROW_HUNG || verdict == VD_ROW_CRASHED)
			report_failed_baseline(v, table);
	}
	return judged;
}

const struct vd_cause vd_job_failed_causes[] = {
	{
		.cause = VD_JOB_FAILED,
		.id = "job-failed",
		.severity = VD_ERROR,
		.usual_loss = 0.85,
		.steps = VD_NO_STEPS,
		.title = "the job failed",
		.meaning = "The job ended in an error or a hang that no other finding explains.",
		.look_alike =
			"A warning that NCCL recovered from; an abort after the work was done.",
		.confirm = "Repeat the job with NCCL_DEBUG=INFO, and read the earliest NCCL WARN "
			   "of any rank.",
		.fix = "Start from the first error. The other ranks' errors mostly follow from it.",
		.rules = VD_RULES({ VD_RULES_NCCL, .whole = check_calls },
				  { VD_RULES_NCCL, .whole = vd_check_job_errors },
				  { VD_RULES_NCCL, .whole = check_perftests },
				  { VD_RULES_SWEEP, .whole = check_baseline_ran },
				  { VD_RULES_JOB_CHANGES, .whole = check_new_failure }),
	},
	{
		.cause = VD_RANKS_SHARE_GPU,
		.id = "ranks-share-gpu",
		.severity = VD_ERROR,
		.usual_loss = 1,
		.steps = VD_NO_STEPS,
		.title = "two ranks chose the same GPU",
		.meaning = "NCCL refuses to start.",
		.look_alike = "Nodes with one host name and one boot id, which NCCL takes for a "
			      "single node.",
		.confirm = "The log says 'Duplicate GPU detected'.",
		.fix = "Choose the device by local rank, and start no more ranks on a node than it "
		       "has GPUs.",
		.rules = VD_RULES({ VD_RULES_NCCL, .whole = vd_check_job_errors }),
	},
	{
		.cause = VD_SHM_TOO_SMALL,
		.id = "shm-too-small",
		.severity = VD_ERROR,
		.usual_loss = 1,
		.steps = VD_NO_STEPS,
		.title = "/dev/shm is too small",
		.meaning = "NCCL cannot make its shared memory segments. A container gets only 64 "
			   "MB by default.",
		.look_alike = "A segment that was made and cannot be attached: then the ranks do "
			      "not share /dev/shm.",
		.confirm = "Run df -h /dev/shm inside the job.",
		.fix = "Give Docker --shm-size, or mount an emptyDir with medium Memory there in "
		       "Kubernetes.",
		.rules = VD_RULES({ VD_RULES_NCCL, .whole = vd_check_job_errors }),
	},
	{
		.cause = VD_NVLS_SETUP_FAILED,
		.id = "nvls-setup-failed",
		.severity = VD_ERROR,
		.usual_loss = 1,
		.steps = VD_NO_STEPS,
		.title = "NVLink SHARP could not be set up",
		.meaning = "CUDA refused multicast memory on the NVSwitches, as it does after "
			   "Fabric Manager was restarted without a GPU reset.",
		.look_alike = "A GPU that is out of memory at that moment.",
		.confirm = "The job starts with NCCL_NVLS_ENABLE=0.",
		.fix = "Stop Fabric Manager, reset the GPUs, and start it again.",
		.rules = VD_RULES({ VD_RULES_NCCL, .whole = vd_check_job_errors }),
	},
	{
		.cause = VD_GPU_ARCH_UNSUPPORTED,
		.id = "gpu-arch-unsupported",
		.severity = VD_ERROR,
		.usual_loss = 1,
		.steps = VD_NO_STEPS,
		.title = "the code was not built for this GPU",
		.meaning = "NCCL or the program has no kernel for the GPU's compute capability.",
		.look_alike = "A driver that is too old for the CUDA release, which CUDA reports "
			      "in other words.",
		.confirm = "Compare nvidia-smi --query-gpu=compute_cap with cuobjdump --list-elf "
			   "of the library.",
		.fix = "Install a build for this GPU, or build NCCL with its NVCC_GENCODE.",
		.rules = VD_RULES({ VD_RULES_NCCL, .whole = vd_check_job_errors }),
	},
	{ 0 },
};
