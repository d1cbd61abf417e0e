/*
 * Most of a launch is start-up: a CUDA context, and NCCL loading its kernels. So launches start up
 * in batches, side by side. Once all of a batch are idle they measure one at a time, and nothing
 * starts or ends while one does.
 */
#include "run/sweep.h"

#include "base/clock.h"
#include "base/units.h"
#include "run/sweep_ranks.h"

#include <math.h>

/* Bandwidth is steady within a launch, so time is better spent on more launches. */
#define TIMED_S 0.25
#define LEAST_TIMED_S 0.02
#define MIN_ITERATIONS 2
#define MAX_ITERATIONS 1000

/* Only a large message fills a fast network; on a slow one it would take seconds. */
#define SMALL_SIZE_BYTES (32 * VD_MIB)
#define LARGE_SIZE_BYTES VD_GIB
#define FAST_SMALL_US 10000.0
#define RING_LATENCY_US_PER_RANK 50.0

#define CRAWL_FACTOR 10

/* Before the pace is known. A dead RDMA peer takes NCCL half a minute to report. */
#define FIRST_START_S 120.0
#define FIRST_MEASURE_S 60.0
/* Afterwards a launch gets this many times what a good one took, and no less than a floor. */
#define PATIENCE 15
#define LEAST_START_S 30.0
#define LEAST_MEASURE_S 15.0

/* Beyond this many processes on a machine, start-up gains little and idle contexts add up. */
#define MAX_PROCESSES 48
#define MAX_OVERLAP 16

/* For a plan that has not run. Nodes of eight GPUs start more slowly than one GPU does. */
#define GUESSED_OVERHEAD_S 1.75

struct tally {
	size_t count;
	double seconds;
};

struct runner {
	struct vd_sweep *sweep;
	struct vd_sweep_site site;
	const struct vd_progress *progress;
	double deadline_s;
	double start_s, measure_s; /* what a good launch took; 0 until there was one */
	struct tally starts, turns; /* for the time that is left */
	size_t idle; /* launches that have started and wait for their turn */
	struct vd_sweep_room room;
	unsigned overlap;
	bool on_trial; /* the next launch failed in a batch, and is tried again alone */
};

struct wait {
	double seconds;
	bool cut_by_budget;
};

static struct wait wait_of(const struct runner *runner, double wanted_s)
{
	double left_s = runner->deadline_s - vd_now_s();

	return (struct wait){ fmax(fmin(wanted_s, left_s), 0.001), left_s < wanted_s };
}

static int ms_of(struct wait wait)
{
	return (int)fmin(ceil(wait.seconds * 1000), INT32_MAX);
}

static struct wait start_wait(const struct runner *runner, size_t batch_size)
{
	double usual_s =
		runner->start_s ? runner->start_s * (PATIENCE + (double)batch_size) : FIRST_START_S;

	return wait_of(runner, fmax(fmax(usual_s, LEAST_START_S), runner->site.limits->timeout_s));
}

static struct wait measure_wait(const struct runner *runner)
{
	if (runner->site.limits->timeout_s > 0)
		return wait_of(runner, runner->site.limits->timeout_s);
	if (!runner->measure_s)
		return wait_of(runner, FIRST_MEASURE_S);
	return wait_of(runner, fmax(LEAST_MEASURE_S, PATIENCE * runner->measure_s));
}

static double time_for(size_t count, struct tally tally)
{
	return (double)count * tally.seconds / (double)tally.count;
}

static void show_progress(const struct runner *runner, const char *doing)
{
	size_t done = runner->sweep->runs.count, likely, most;

	vd_sweep_launches_left(runner->sweep, &likely, &most);
	if (!runner->turns.count) {
		vd_progress(runner->progress, "NCCL: %s", doing);
		return;
	}
	likely = VD_MAX(likely, 1);

	double left_s = time_for(likely - VD_MIN(likely, runner->idle), runner->starts) +
			time_for(likely, runner->turns);

	left_s = fmin(left_s, fmax(runner->deadline_s - vd_now_s(), 0));
	vd_progress(runner->progress, "NCCL %zu/%zu, about %.0f s left: %s", done + 1,
		    done + likely, ceil(left_s), doing);
}

static const struct vd_sweep_run *first_measured(const struct vd_sweep *sweep, unsigned setting)
{
	vd_for_each(run, &sweep->runs) {
		if (run->setting == setting && run->outcome == VD_RUN_MEASURED &&
		    vd_sweep_run_is_timed(sweep, run))
			return run;
	}
	return NULL;
}

/* `pace` is an earlier run of the setting. Without one, a single operation finds the pace. */
static struct vd_bench_task *task_for(const struct vd_sweep *sweep, const struct vd_sweep_run *pace)
{
	struct vd_bench_task *task = vd_new(struct vd_bench_task);
	double timed_us = 1e6 * fmax(TIMED_S / (double)sweep->sizes_bytes.count, LEAST_TIMED_S);

	task->collective = sweep->collective;
	for (size_t i = 0; i < sweep->sizes_bytes.count; i++) {
		double fitting =
			pace ? fmin(round(timed_us / pace->time_us.at[i]), MAX_ITERATIONS) : 0;

		*vd_push(&task->sizes_bytes) = sweep->sizes_bytes.at[i];
		*vd_push(&task->iterations) = sweep->iterations.known ? sweep->iterations.value :
					      pace ? (int64_t)fmax(fitting, MIN_ITERATIONS) :
						     1;
	}
	return task;
}

static void check_crawl(const struct vd_sweep *sweep, struct vd_sweep_run *run)
{
	const struct vd_sweep_run *baseline = first_measured(sweep, VD_SWEEP_BASELINE);

	if (!baseline || run->setting == VD_SWEEP_BASELINE)
		return;

	double factor = vd_sweep_busbw(sweep, baseline) / vd_sweep_busbw(sweep, run);

	if (factor > CRAWL_FACTOR) {
		run->outcome = VD_RUN_CRAWLED;
		run->detail = vd_format("%.0f times slower than the baseline", factor);
	}
}

/* One launch's turn to measure. */
struct turn {
	struct vd_ranks *ranks;
	struct vd_sweep_run run;
	struct wait wait;
};

/* Says whether the run gave good times. */
static bool measure(struct runner *runner, struct turn *turn, const struct vd_sweep_run *pace)
{
	struct vd_sweep *sweep = runner->sweep;
	vd_auto(vd_bench_task) struct vd_bench_task *task = task_for(sweep, pace);
	bool final = pace || sweep->iterations.known;
	struct vd_sweep_room room;
	double began_s = vd_now_s();

	turn->wait = measure_wait(runner);
	if (vd_ranks_measure(turn->ranks, task, ms_of(turn->wait), final && !turn->run.round,
			     &turn->run, &room) ||
	    turn->run.outcome != VD_RUN_MEASURED)
		return false;
	if (!vd_sweep_run_is_timed(sweep, &turn->run)) {
		vd_error_set(&turn->ranks->failure, VD_ERR_SYSTEM,
			     "the GPU's clock gave no usable time");
		return false;
	}
	/* In a batch the memory in use is all its launches'. */
	if (!runner->measure_s)
		runner->room = room;
	check_crawl(sweep, &turn->run);
	if (final && turn->run.outcome == VD_RUN_MEASURED && !runner->measure_s)
		runner->measure_s = vd_now_s() - began_s;
	return turn->run.outcome == VD_RUN_MEASURED;
}

static bool choose_size(struct runner *runner, struct turn *turn)
{
	struct vd_sweep *sweep = runner->sweep;
	struct vd_int iterations = sweep->iterations;
	double fast_us = fmax(FAST_SMALL_US, RING_LATENCY_US_PER_RANK * sweep->ranks);

	*vd_push(&sweep->sizes_bytes) = SMALL_SIZE_BYTES;
	sweep->iterations.known = false;

	bool good = measure(runner, turn, NULL);

	sweep->iterations = iterations;
	/* A rehearsal's nodes all take their buffers from the same GPUs. */
	if (good && turn->run.time_us.at[0] <= fast_us &&
	    runner->room.gpu_free_bytes >
		    3 * LARGE_SIZE_BYTES * (sweep->rehearsal ? sweep->nodes.count : 1))
		sweep->sizes_bytes.at[0] = LARGE_SIZE_BYTES;
	return good;
}

static void take_turn(struct runner *runner, struct turn *turn)
{
	struct vd_sweep *sweep = runner->sweep;
	bool paced = false;

	if (!sweep->sizes_bytes.count) {
		if (!choose_size(runner, turn))
			return;
		paced = sweep->sizes_bytes.at[0] == SMALL_SIZE_BYTES;
	}

	/* In the first round the baseline finds its pace again, to be as warm as the others. */
	const struct vd_sweep_run *pace = turn->run.round == 1 && sweep->settings.count > 1 ?
						  NULL :
						  first_measured(sweep, turn->run.setting);

	if (!pace && !sweep->iterations.known) {
		if (!paced && !measure(runner, turn, NULL))
			return;
		pace = &turn->run;
	}
	measure(runner, turn, pace);
}

static void note_failure(struct turn *turn, bool joined)
{
	const struct vd_error *failure = &turn->ranks->failure;
	struct vd_sweep_run *run = &turn->run;

	run->time_us.count = run->iterations.count = 0;
	vd_set(&run->detail, failure->message);
	if (turn->ranks->failed_node)
		vd_strings_add_once(&run->nodes, turn->ranks->failed_node);
	run->outcome = failure->kind == VD_ERR_USAGE   ? VD_RUN_REFUSED :
		       failure->kind == VD_ERR_CRASH   ? VD_RUN_CRASHED :
		       failure->kind == VD_ERR_TIMEOUT ? VD_RUN_HUNG :
							 VD_RUN_FAILED;
	if (run->outcome == VD_RUN_HUNG) {
		free(run->detail);
		run->detail = vd_format("%s in %.0f s", joined ? "no result" : "NCCL did not start",
					ceil(turn->wait.seconds));
	}
}

/* A failure that says nothing of the setting ends the sweep, and is not held against it. */
static enum vd_sweep_end end_from(const struct turn *turn)
{
	enum vd_error_kind kind = turn->ranks->failure.kind;

	if (kind == VD_ERR_INTERRUPTED || (kind && vd_interrupted()))
		return VD_SWEEP_INTERRUPTED;
	if (kind == VD_ERR_NODE)
		return VD_SWEEP_NODE_LOST;
	if (kind == VD_ERR_TIMEOUT && turn->wait.cut_by_budget)
		return VD_SWEEP_OUT_OF_TIME;
	return VD_SWEEP_UNFINISHED;
}

/* Such as a GPU in exclusive mode, or one or a cgroup that has no memory for the whole batch. */
static bool may_be_crowding(const struct vd_error *failure, bool joined)
{
	if (!failure->kind || failure->kind == VD_ERR_USAGE)
		return false;
	return !joined || failure->kind == VD_ERR_CRASH || vd_has(failure->message, "memory") ||
	       vd_has(failure->message, "cuda error");
}

static void record(struct runner *runner, struct turn *turn)
{
	struct vd_sweep *sweep = runner->sweep;

	if (!turn->run.round)
		vd_ranks_keep_log(turn->ranks, sweep);
	if (runner->on_trial && !turn->ranks->failure.kind) {
		runner->overlap = VD_MAX(runner->overlap / 2, 1);
		vd_notice(runner->progress, "A launch failed beside others and ran alone, so fewer "
					    "now start together.");
	}
	runner->on_trial = false;
	runner->turns.count++;
	runner->turns.seconds += turn->run.wall_s;
	*vd_push(&sweep->runs) = turn->run;
	turn->run = (struct vd_sweep_run){ 0 };
}

/* Says whether the rest of the batch should go on. */
static bool run_launch(struct runner *runner, struct vd_sweep_launch launch, struct vd_ranks *ranks,
		       struct wait start, bool crowded)
{
	struct vd_sweep *sweep = runner->sweep;
	struct turn turn = { ranks, { launch.setting, launch.round }, start };
	vd_autofree char *label = vd_sweep_setting_label(&sweep->settings.at[launch.setting]);
	bool joined = !ranks->failure.kind;

	show_progress(runner, label);
	if (joined && !vd_cluster_settle(runner->site.cluster, &ranks->failure)) {
		double began_s = vd_now_s();

		take_turn(runner, &turn);
		turn.run.wall_s = vd_now_s() - began_s;
	}
	sweep->end = end_from(&turn);

	bool retry = !sweep->end && crowded && may_be_crowding(&ranks->failure, joined);

	if (ranks->failure.kind)
		note_failure(&turn, joined);
	if (retry)
		runner->on_trial = true;
	else if (!sweep->end)
		record(runner, &turn);
	vd_struct_clear(&vd_sweep_run_type, &turn.run);
	/* Its kernels may be spinning on the GPUs. */
	if (ranks->failure.kind)
		vd_ranks_stop(ranks);
	return !retry && !sweep->end;
}

static bool is_still_wanted(struct vd_sweep *sweep, struct vd_sweep_launch launch)
{
	struct vd_sweep_launches wanted = { 0 };

	vd_sweep_next(sweep, &wanted);

	vd_autoarray struct vd_sweep_launch *first = wanted.at;

	return wanted.count && first->setting == launch.setting && first->round == launch.round;
}

static void start_batch(struct runner *runner, const struct vd_sweep_launch *launches,
			struct vd_ranks *batch, size_t count, struct wait wait)
{
	double began_s = vd_now_s();

	show_progress(runner, "starting");
	for (size_t i = 0; i < count; i++)
		vd_ranks_start(&batch[i], &runner->site,
			       &runner->sweep->settings.at[launches[i].setting].values,
			       ms_of(wait));
	for (size_t i = 0; i < count; i++)
		vd_ranks_join(&batch[i], ms_of(wait_of(runner, wait.seconds)));
	for (size_t i = 0; i < count; i++) {
		if (!vd_ranks_wait(&batch[i])) {
			if (!runner->start_s)
				runner->start_s = vd_now_s() - began_s;
		} else if (count > 1) {
			/* Its other ranks would go on starting while an earlier launch measures. */
			vd_ranks_stop(&batch[i]);
		}
	}
	runner->starts.count += count;
	runner->starts.seconds += vd_now_s() - began_s;
}

static void run_batch(struct runner *runner, const struct vd_sweep_launch *launches, size_t count)
{
	/* The last batch holds its GPUs until it is gone. The next wait reports a Ctrl-C. */
	if (count == 1)
		vd_cluster_settle(runner->site.cluster, NULL);

	vd_autofree struct vd_ranks *batch = vd_alloc(count, sizeof(*batch));
	struct wait start = start_wait(runner, count);

	start_batch(runner, launches, batch, count, start);
	for (size_t i = 0; i < count; i++) {
		runner->idle = count - i;
		if (is_still_wanted(runner->sweep, launches[i]) &&
		    !run_launch(runner, launches[i], &batch[i], start, count > 1))
			break;
	}
	runner->idle = 0;
	for (size_t i = 0; i < count; i++)
		vd_ranks_stop(&batch[i]);
}

/* 0 when not even one more launch fits in the budget. */
static size_t batch_size(const struct runner *runner, size_t waiting)
{
	double left_s = runner->deadline_s - vd_now_s();

	if (!runner->measure_s)
		return left_s > 0;

	/* About half of a start-up is spent in the GPU's driver, which serves one at a time. */
	double affordable =
		floor((left_s - runner->start_s / 2) / (runner->start_s / 2 + runner->measure_s));
	size_t most = runner->on_trial ? 1 : runner->overlap;

	if (!runner->site.limits->overlap)
		most = VD_MIN(most, VD_MAX(runner->room.launches, 1));

	/* Equal batches, so that the last is not a whole start-up for one launch. */
	size_t batches = (waiting + most - 1) / most;

	return (size_t)fmax(0, fmin(affordable, ceil((double)waiting / (double)batches)));
}

static void run_all(struct runner *runner)
{
	struct vd_sweep *sweep = runner->sweep;
	struct vd_sweep_launches launches = { 0 };

	sweep->end = VD_SWEEP_UNFINISHED;
	while (!sweep->end) {
		vd_sweep_next(sweep, &launches);

		size_t count = launches.count ? batch_size(runner, launches.count) : 0;

		if (!launches.count)
			sweep->end = VD_SWEEP_FINISHED;
		else if (vd_interrupted())
			sweep->end = VD_SWEEP_INTERRUPTED;
		else if (!count)
			sweep->end = VD_SWEEP_OUT_OF_TIME;
		else
			run_batch(runner, launches.at, count);
	}
	free(launches.at);
}

int vd_sweep_run(struct vd_cluster *cluster, struct vd_evidence *evidence, struct vd_sweep *sweep,
		 const struct vd_sweep_limits *limits, const struct vd_progress *progress,
		 struct vd_error *err)
{
	double began_s = vd_now_s();
	struct vd_error why = { 0 };
	struct runner runner = {
		.sweep = sweep,
		.site = { .cluster = cluster, .evidence = evidence, .limits = limits },
		.progress = progress,
		.deadline_s = limits->budget_s > 0 ? began_s + limits->budget_s : INFINITY,
	};

	vd_progress(progress, "NCCL: looking for the GPUs");

	int failed = vd_sweep_site_open(&runner.site, sweep, ms_of(start_wait(&runner, 1)), &why);

	if (!failed) {
		unsigned fitting = MAX_PROCESSES / runner.site.ranks_per_machine;

		runner.overlap =
			limits->overlap ? limits->overlap : VD_MAX(VD_MIN(fitting, MAX_OVERLAP), 1);
		run_all(&runner);
		/* Whatever the caller measures next must find the GPUs idle. */
		vd_cluster_settle(cluster, NULL);
		sweep->elapsed_s += vd_now_s() - began_s;
	}
	vd_sweep_site_clear(&runner.site);
	return failed ? vd_fail(err, why.kind, "%s", why.message) : 0;
}

struct vd_sweep_estimate vd_sweep_estimate(const struct vd_sweep *sweep, double budget_s)
{
	struct vd_sweep_estimate estimate = { .budget_s = budget_s };
	double each_s =
		sweep->runs.count && sweep->elapsed_s > 0 ?
			sweep->elapsed_s / (double)sweep->runs.count :
			GUESSED_OVERHEAD_S +
				fmax(TIMED_S, LEAST_TIMED_S * (double)sweep->sizes_bytes.count);
	size_t likely, most;

	vd_sweep_launches_left(sweep, &likely, &most);
	estimate.likely_launches = (unsigned)likely;
	estimate.most_launches = (unsigned)most;
	estimate.launch_s = each_s;
	return estimate;
}
