#include "base/process.h"

#include "base/clock.h"
#include "base/strings.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_MAX_BYTES ((size_t)64 << 20)
/* A killed program that has not gone by then is stuck in a driver, and is left behind. */
#define KILL_WAIT_MS 200

char *vd_program_find(const char *name)
{
	vd_autostrings struct vd_strings folders = { 0 };

	if (strchr(name, '/'))
		return access(name, X_OK) == 0 ? vd_copy(name) : NULL;
	/* Slurm's prolog and health check run with no PATH. */
	vd_strings_split(&folders, vd_or(getenv("PATH"), "/usr/local/bin:/usr/bin:/bin"), ":");
	vd_strings_split(&folders, "/usr/local/sbin:/usr/sbin:/sbin", ":");
	vd_for_each(folder, &folders) {
		char *path = vd_format("%s/%s", *folder, name);

		if (access(path, X_OK) == 0)
			return path;
		free(path);
	}
	return NULL;
}

static __attribute__((noreturn)) void become(const char *path, const char *const *argv, int output)
{
	int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_DFL);
	if (dup2(nothing, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
	    dup2(output, STDERR_FILENO) >= 0)
		execv(path, (char *const *)argv);
	_exit(127);
}

static bool drain(int fd, int64_t deadline_ms, struct vd_buffer *output)
{
	char chunk[16384];

	while (vd_now_ms() < deadline_ms && !vd_interrupted() &&
	       output->size_bytes <= OUTPUT_MAX_BYTES) {
		struct pollfd wanted = { .fd = fd, .events = POLLIN };

		if (poll(&wanted, 1, (int)VD_MAX(deadline_ms - vd_now_ms(), 0)) <= 0)
			continue;

		ssize_t got = read(fd, chunk, sizeof(chunk));

		if (got > 0)
			vd_buffer_add(output, chunk, (size_t)got);
		else if (!got || errno != EINTR)
			return true;
	}
	return false;
}

static bool reap(pid_t child, int64_t deadline_ms, int *how)
{
	while (waitpid(child, how, WNOHANG) == 0) {
		if (vd_now_ms() >= deadline_ms)
			return false;
		usleep(1000);
	}
	return true;
}

static int run(const char *const *argv, int timeout_ms, struct vd_buffer *output, int *status,
	       struct vd_error *err)
{
	vd_autofree char *path = vd_program_find(argv[0]);
	int64_t deadline_ms = vd_now_ms() + timeout_ms;
	int ends[2], how = 0;

	if (!path)
		return vd_fail(err, VD_ERR_MISSING, "%s is not installed", argv[0]);
	if (pipe2(ends, O_CLOEXEC))
		return vd_fail(err, VD_ERR_SYSTEM, "cannot run %s: %m", argv[0]);

	vd_autoclose int from_child = ends[0];
	pid_t child = fork();

	if (!child)
		become(path, argv, ends[1]);
	close(ends[1]);
	if (child < 0)
		return vd_fail(err, VD_ERR_SYSTEM, "cannot run %s: %m", argv[0]);
	setpgid(child, child);
	if (drain(from_child, deadline_ms, output) && reap(child, deadline_ms, &how)) {
		*status = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
		return 0;
	}
	kill(-child, SIGKILL);
	reap(child, vd_now_ms() + KILL_WAIT_MS, &how);
	if (vd_interrupted())
		return vd_fail(err, VD_ERR_INTERRUPTED, "%s was interrupted", argv[0]);
	if (output->size_bytes > OUTPUT_MAX_BYTES)
		return vd_fail(err, VD_ERR_SYSTEM, "%s printed more than %zu MiB", argv[0],
			       OUTPUT_MAX_BYTES >> 20);
	return vd_fail(err, VD_ERR_TIMEOUT, "%s did not finish in %g s", argv[0], timeout_ms / 1e3);
}

char *vd_process_output(const char *const *argv, int timeout_ms, int *status, struct vd_error *err)
{
	vd_autobuffer struct vd_buffer output = { 0 };
	int ended = 0;

	vd_buffer_add(&output, "", 0);
	if (run(argv, timeout_ms, &output, &ended, err))
		return NULL;
	if (status) {
		*status = ended;
	} else if (ended) {
		vd_error_set(err, VD_ERR_SYSTEM, "%s ended with status %d: %.300s", argv[0], ended,
			     vd_trim(output.bytes));
		return NULL;
	}
	return vd_buffer_take(&output);
}
