#include "base/tee.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#define STREAMS 2
#define PIECE_BYTES 65536
/* Kept of a stream's start, and at least as much of its end. */
#define KEPT_BYTES ((size_t)8 << 20)
/* More than a pipe holds. It bounds what is kept of a process that the child left behind. */
#define LAST_READS 64

struct stream {
	int from, childs, to;
	struct vd_buffer start, end;
	bool cut;
	int write_error;
};

struct vd_tee {
	struct stream streams[STREAMS];
	int stop_fd;
	pthread_t thread;
};

static void open_terminal(struct stream *stream)
{
	struct termios modes;
	struct winsize size;

	stream->from = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (stream->from < 0 || unlockpt(stream->from))
		return;
	stream->childs = open(ptsname(stream->from), O_RDWR | O_NOCTTY | O_CLOEXEC);
	/* The real terminal will turn line ends into its own. */
	if (!tcgetattr(stream->to, &modes)) {
		modes.c_oflag &= ~(tcflag_t)OPOST;
		tcsetattr(stream->childs, TCSANOW, &modes);
	}
	if (!ioctl(stream->to, TIOCGWINSZ, &size))
		ioctl(stream->childs, TIOCSWINSZ, &size);
}

static int open_stream(struct stream *stream)
{
	int ends[2];

	if (isatty(stream->to)) {
		open_terminal(stream);
	} else if (!pipe2(ends, O_CLOEXEC)) {
		stream->from = ends[0];
		stream->childs = ends[1];
	}
	return stream->childs < 0 ? -1 : fcntl(stream->from, F_SETFL, O_NONBLOCK);
}

static void keep(struct stream *stream, const char *bytes, size_t size)
{
	vd_buffer_add(stream->start.size_bytes < KEPT_BYTES ? &stream->start : &stream->end, bytes,
		      size);
	if (stream->end.size_bytes < 2 * KEPT_BYTES)
		return;
	vd_buffer_consume(&stream->end, KEPT_BYTES);
	stream->cut = true;
}

/* Says whether there was anything to pass on. */
static bool pass_on(struct stream *stream)
{
	char bytes[PIECE_BYTES];
	ssize_t got = stream->from < 0 ? 0 : read(stream->from, bytes, sizeof(bytes));

	if (got < 0 && errno == EAGAIN)
		return false;
	if (got > 0)
		keep(stream, bytes, (size_t)got);

	int fault = got > 0 && vd_fd_write(stream->to, bytes, (size_t)got) ? errno : 0;

	/* Where the reader has left, the child learns of it as it would have. */
	if (got <= 0 || fault == EPIPE)
		vd_fd_close(&stream->from);
	else if (fault)
		stream->write_error = fault;
	return got > 0;
}

static void *pump(void *data)
{
	struct vd_tee *tee = data;
	struct pollfd fds[STREAMS + 1] = { [STREAMS] = { tee->stop_fd, POLLIN } };

	while (!fds[STREAMS].revents) {
		for (size_t i = 0; i < STREAMS; i++)
			fds[i] = (struct pollfd){ tee->streams[i].from, POLLIN };
		poll(fds, VD_COUNT(fds), -1);
		for (size_t i = 0; i < STREAMS; i++)
			pass_on(&tee->streams[i]);
	}
	for (size_t i = 0; i < STREAMS; i++) {
		for (int reads = 0; reads < LAST_READS && pass_on(&tee->streams[i]); reads++)
			continue;
	}
	return NULL;
}

static void free_tee(struct vd_tee *tee)
{
	for (struct stream *stream = tee->streams; stream < tee->streams + STREAMS; stream++) {
		vd_fd_close(&stream->from);
		vd_fd_close(&stream->childs);
		vd_buffer_clear(&stream->start);
		vd_buffer_clear(&stream->end);
	}
	vd_fd_close(&tee->stop_fd);
	free(tee);
}

static bool is_one_file(int a, int b)
{
	struct stat first, second;

	return !fstat(a, &first) && !fstat(b, &second) && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* The thread takes no signal: the caller waits for those. */
static int start_pump(struct vd_tee *tee)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	errno = pthread_create(&tee->thread, NULL, pump, tee);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return errno ? -1 : 0;
}

struct vd_tee *vd_tee_start(int fds[2], struct vd_error *err)
{
	struct vd_tee *tee = vd_new(struct vd_tee);
	/* Only a shared stream keeps output and errors in their order. */
	bool shared = is_one_file(fds[0], fds[1]);

	for (size_t i = 0; i < STREAMS; i++)
		tee->streams[i] = (struct stream){ -1, -1, fds[i] };
	tee->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (tee->stop_fd < 0 || open_stream(&tee->streams[0]) ||
	    (!shared && open_stream(&tee->streams[1])) || start_pump(tee)) {
		vd_error_set(err, VD_ERR_SYSTEM, "cannot pass on the command's output: %m");
		free_tee(tee);
		return NULL;
	}
	fds[0] = tee->streams[0].childs;
	fds[1] = tee->streams[!shared].childs;
	return tee;
}

/* A NUL would end the text early. */
static void add_text(struct vd_buffer *text, const char *bytes, size_t size)
{
	for (size_t at = 0, run = 0; at < size; at += run + 1) {
		run = strnlen(bytes + at, size - at);
		vd_buffer_add(text, bytes + at, run);
	}
}

/* A process that the child left in the background would die of its next write. */
static void leave_a_relay(struct stream *stream)
{
	if (stream->from < 0 || fork())
		return;
	/* Whoever reads one of the others waits for its end. */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fd != stream->to)
			close(fd);
	}
	while (stream->from >= 0) {
		poll(&(struct pollfd){ stream->from, POLLIN }, 1, -1);
		pass_on(stream);
	}
	_exit(0);
}

struct vd_tee_copy vd_tee_finish(struct vd_tee *tee)
{
	struct vd_tee_copy copy = { 0 };
	struct vd_buffer text = { 0 };

	for (size_t i = 0; i < STREAMS; i++)
		vd_fd_close(&tee->streams[i].childs);
	eventfd_write(tee->stop_fd, 1);
	pthread_join(tee->thread, NULL);
	for (struct stream *stream = tee->streams; stream < tee->streams + STREAMS; stream++) {
		add_text(&text, stream->start.bytes, stream->start.size_bytes);
		if (stream->cut)
			vd_buffer_addf(&text, "\n[...]\n");
		add_text(&text, stream->end.bytes, stream->end.size_bytes);
		if (text.size_bytes && !vd_ends(text.bytes, "\n"))
			vd_buffer_addf(&text, "\n");
		copy.cut |= stream->cut;
		copy.write_error = VD_MAX(copy.write_error, stream->write_error);
		leave_a_relay(stream);
	}
	free_tee(tee);
	copy.text = vd_buffer_take(&text);
	return copy;
}
