/* Counters on this machine. No worker stands in between, so a command keeps the terminal. */
#include "run/counters.h"

#include "base/clock.h"
#include "run/collect.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_STATUS_BASE 128
#define REST_STEP "The rest of the recording"

int vd_command_start(const struct vd_strings *command, int out_fd, int error_fd,
		     struct vd_error *err)
{
	vd_autofree char **argv = vd_alloc(command->count + 1, sizeof(*argv));
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, pipe;
	pid_t pid;

	memcpy(argv, command->at, command->count * sizeof(*argv));
	sigemptyset(&none);
	sigemptyset(&pipe);
	sigaddset(&pipe, SIGPIPE);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &pipe);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, out_fd, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, error_fd, STDERR_FILENO);
	errno = posix_spawnp(&pid, argv[0], &actions, &attributes, argv, environ);

	int result = errno ? vd_fail(err, VD_ERR_USAGE, "cannot run %s: %m", argv[0]) : pid;

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return result;
}

int vd_command_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? SIGNAL_STATUS_BASE + WTERMSIG(wait_status) :
					  WEXITSTATUS(wait_status);
}

void vd_counters_mark_interrupt(const struct vd_counters_plan *plan, int command_status,
				struct vd_evidence *evidence)
{
	if (vd_interrupt_signal() == SIGHUP)
		vd_evidence_skip(evidence, REST_STEP, true, "the terminal hung up");
	else if (vd_interrupted() && (plan->seconds || command_status))
		vd_evidence_skip(evidence, REST_STEP, true, "interrupted");
}

/* Schedulers ask a job for a checkpoint with these, and a user for its stacks. */
static const int commands_signals[] = { SIGUSR1, SIGUSR2, SIGQUIT };

static bool is_for_the_command(int number)
{
	for (size_t i = 0; i < VD_COUNT(commands_signals); i++) {
		if (number == commands_signals[i])
			return true;
	}
	return false;
}

/*
 * The terminal sends Ctrl-C to the command as well. A signal sent to vmdiag alone is passed on, and
 * so is a hang-up, which the kernel sends only to the session's leader.
 */
static int wait_for(pid_t pid, const sigset_t *signals)
{
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		siginfo_t info;

		if (sigwaitinfo(signals, &info) <= 0 || info.si_signo == SIGCHLD)
			continue;
		if (!is_for_the_command(info.si_signo))
			vd_interrupt_note(info.si_signo);
		if (info.si_code != SI_KERNEL || info.si_signo == SIGHUP)
			kill(pid, info.si_signo);
	}
	return vd_command_status(status);
}

int vd_counters_around(const struct vd_strings *command, const int fds[2],
		       struct vd_counter_facts *facts, struct vd_error *err)
{
	struct vd_recorder *recorder = vd_recorder_start(vd_collect_root(), VD_COUNTERS_STEP);
	sigset_t signals, before;

	vd_interrupt_signals(&signals);
	for (size_t i = 0; i < VD_COUNT(commands_signals); i++)
		sigaddset(&signals, commands_signals[i]);
	sigaddset(&signals, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	/* One that arrives as the command ends must not end vmdiag before its report. */
	vd_interrupt_catch();
	pthread_sigmask(SIG_BLOCK, &signals, &before);

	int pid = vd_command_start(command, fds[0], fds[1], err);
	int status = pid < 0 ? -1 : wait_for(pid, &signals);

	for (size_t i = 0; i < VD_COUNT(commands_signals); i++)
		signal(commands_signals[i], SIG_IGN);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	vd_recorder_stop(recorder, facts);
	return status;
}

static bool show_interval(const struct vd_counters_plan *plan, const struct vd_series *series)
{
	vd_autogrowths struct vd_growths rows = { 0 };
	size_t last = series->times_s.count - 1;

	vd_for_each(nic, &series->nics)
		vd_series_growth(series, nic, last - 1, last, vd_push(&rows));
	return plan->show_interval(series->times_s.at[last], &rows, plan->data);
}

/*
 * Gives false if the reader of the intervals left. What is shown has a series of its own, since the
 * saved one thins out as it grows.
 */
static bool for_a_time(const struct vd_counters_plan *plan, struct vd_counter_facts *facts)
{
	const char *root = vd_collect_root();
	vd_auto(vd_series) struct vd_series *shown = vd_new(struct vd_series);

	vd_interrupt_catch();

	struct vd_recorder *recorder = vd_recorder_start(root, VD_COUNTERS_STEP);

	if (plan->show_interval)
		vd_series_start(shown, root, NULL);
	if (!plan->seconds)
		vd_notice(plan->progress, "Reading counters until Ctrl-C.");

	double start_s = vd_now_s(), time_s = 0;
	bool read = true;

	while (read && !vd_interrupted() && (!plan->seconds || time_s < plan->seconds)) {
		time_s += plan->interval_s;
		if (plan->seconds)
			time_s = VD_MIN(time_s, plan->seconds);
		vd_sleep_s(start_s + time_s - vd_now_s());
		if (!plan->show_interval || vd_interrupted())
			continue;
		vd_series_sample(shown, root);
		read = show_interval(plan, shown) || time_s == plan->seconds;
		vd_series_keep_last(shown);
	}
	vd_recorder_stop(recorder, facts);
	return read;
}

int vd_counters_here(const struct vd_counters_plan *plan, struct vd_evidence *evidence,
		     struct vd_error *err)
{
	struct vd_machine *machine = vd_collect_here(evidence, VD_COLLECT_NODE | VD_COLLECT_PORTS);
	const int fds[] = { plan->output_to_stderr ? STDERR_FILENO : STDOUT_FILENO, STDERR_FILENO };
	bool has_nics = machine->ports->ports.count || machine->ports->netdevs.count;

	if (!has_nics)
		vd_evidence_skip(
			evidence, VD_COUNTERS_STEP, true,
			"this machine has no RDMA device in /sys/class/infiniband; load the "
			"NIC's RDMA driver, such as mlx5_ib, or give saved counters with "
			"--before and --after");
	if (plan->command->count)
		return vd_counters_around(plan->command, fds, vd_ensure(machine->counters), err);
	if (has_nics && !for_a_time(plan, vd_ensure(machine->counters)))
		vd_evidence_skip(evidence, REST_STEP, true, "the output's pipe was closed");
	return 0;
}
