#include "base/file.h"

#include "base/units.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_PATH(format)                                      \
	({                                                       \
		va_list arguments;                               \
		va_start(arguments, format);                     \
		char *path_ = vd_format_list(format, arguments); \
		va_end(arguments);                               \
		path_;                                           \
	})

int vd_fd_read(int fd, const char *name, size_t max_bytes, struct vd_buffer *bytes,
	       struct vd_error *err)
{
	char chunk[65536];

	for (;;) {
		ssize_t got = read(fd, chunk, sizeof(chunk));

		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return vd_fail(err, VD_ERR_INPUT, "%s: %m", name);
		if (bytes->size_bytes + (size_t)got > max_bytes)
			return vd_fail(err, VD_ERR_INPUT, "%s: larger than the limit of %s", name,
				       vd_size_text(max_bytes).text);
		vd_buffer_add(bytes, chunk, (size_t)got);
		if (!got)
			return 0;
	}
}

int vd_fd_write(int fd, const void *bytes, size_t size_bytes)
{
	for (size_t done = 0; done < size_bytes;) {
		ssize_t written = write(fd, (const char *)bytes + done, size_bytes - done);

		if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){ fd, POLLOUT }, 1, -1);
		else if (written < 0 && errno != EINTR)
			return -1;
		if (written > 0)
			done += (size_t)written;
	}
	return 0;
}

char *vd_file_read(const char *path, size_t max_bytes, struct vd_error *err)
{
	vd_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	vd_autobuffer struct vd_buffer bytes = { 0 };

	if (fd < 0) {
		vd_error_set(err, VD_ERR_INPUT, "%s: %m", path);
		return NULL;
	}
	return vd_fd_read(fd, path, max_bytes, &bytes, err) ? NULL : vd_buffer_take(&bytes);
}

char *vd_attr(const char *format, ...)
{
	vd_autofree char *path = FORMAT_PATH(format);
	vd_autofree char *text = vd_file_read(path, VD_SYSFS_MAX_BYTES, NULL);

	return text ? vd_copy(vd_trim(text)) : NULL;
}

struct vd_int vd_attr_int(const char *format, ...)
{
	vd_autofree char *path = FORMAT_PATH(format);
	vd_autofree char *text = vd_attr("%s", path);
	uint64_t hex;
	int64_t decimal;

	if (vd_starts(text, "0x") && vd_parse_hex(text, &hex))
		return vd_int(hex);
	return vd_parse_i64(text, &decimal) ? vd_int(decimal) : (struct vd_int){ 0 };
}

char *vd_link_name(const char *format, ...)
{
	vd_autofree char *path = FORMAT_PATH(format);
	char target[PATH_MAX];
	ssize_t length = readlink(path, target, sizeof(target) - 1);

	if (length <= 0)
		return NULL;
	target[length] = '\0';
	return vd_copy(basename(target));
}

bool vd_exists(const char *format, ...)
{
	vd_autofree char *path = FORMAT_PATH(format);

	return access(path, F_OK) == 0;
}

bool vd_folder_list(struct vd_strings *names, const char *format, ...)
{
	vd_autofree char *path = FORMAT_PATH(format);
	DIR *folder = opendir(path);

	if (!folder)
		return false;
	for (const struct dirent *entry; (entry = readdir(folder));) {
		if (entry->d_name[0] != '.')
			vd_strings_add(names, entry->d_name);
	}
	closedir(folder);
	vd_strings_sort(names);
	return true;
}

const char *vd_path_ending(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && !strchr(dot, '/') ? dot : path + strlen(path);
}

char *vd_path_tagged(const char *path, const char *tag)
{
	const char *ending = vd_path_ending(path);

	return vd_format("%.*s.%s%s", (int)(ending - path), path, tag, ending);
}

/* A link stays a link: its target is what gets replaced. */
static char *final_path(const char *path)
{
	char *real = realpath(path, NULL);

	return real ? real : vd_copy(path);
}

/*
 * The descriptor that a path such as /dev/stdout stands for, or -1. Such a path is a link to
 * whatever the shell opened, and replacing that would lose a log that is being added to.
 */
static int descriptor_named(const char *path)
{
	uint64_t fd;

	if (vd_same(path, "/dev/stdout"))
		return STDOUT_FILENO;
	if (vd_same(path, "/dev/stderr"))
		return STDERR_FILENO;
	if ((vd_starts(path, "/dev/fd/") || vd_starts(path, "/proc/self/fd/")) &&
	    vd_parse_u64(vd_after(path, "/fd/"), &fd) && fd <= INT_MAX)
		return (int)fd;
	return -1;
}

bool vd_file_is_stream(const char *path)
{
	struct stat status;

	return descriptor_named(path) >= 0 ||
	       (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode));
}

bool vd_fd_is_deserted(int fd)
{
	struct pollfd state = { .fd = fd };

	return poll(&state, 1, 0) > 0 && (state.revents & (POLLERR | POLLHUP));
}

/* Gives a draft the owner, group and mode of the file that it replaces, or a new file's mode. */
static int inherit(int fd, const char *target)
{
	struct stat old, draft;

	if (stat(target, &old)) {
		mode_t mask = umask(0);

		umask(mask);
		return fchmod(fd, 0666 & ~mask);
	}
	/* A user's own file may be in a group that they cannot give. That alone is no failure. */
	if (fstat(fd, &draft) || (fchown(fd, old.st_uid, old.st_gid) && draft.st_uid != old.st_uid))
		return -1;
	return fchmod(fd, old.st_mode & 0777);
}

/* Only making a file tells: access() lets root write in /proc. */
static int try_draft(const char *path, struct vd_error *err)
{
	vd_autofree char *target = final_path(path);
	vd_autofree char *draft = vd_format("%s.XXXXXX", target);
	vd_autoclose int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return vd_fail(err, VD_ERR_USAGE, "cannot write %s: %m", path);

	int failed = inherit(fd, target);

	if (failed)
		vd_error_set(err, VD_ERR_USAGE, "cannot write %s and keep its owner and mode: %m",
			     path);
	unlink(draft);
	return failed;
}

int vd_file_check_writable(const char *path, struct vd_error *err)
{
	struct stat status;
	bool exists = stat(path, &status) == 0;
	int named = descriptor_named(path);

	if (!*path || vd_ends(path, "/") || (exists && S_ISDIR(status.st_mode)))
		return vd_fail(err, VD_ERR_USAGE, "cannot write '%s': name a file, not a folder",
			       path);
	if (named >= 0) {
		int flags = fcntl(named, F_GETFL);

		if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
			return vd_fail(err, VD_ERR_USAGE,
				       "cannot write %s: it is not open for writing", path);
		return 0;
	}
	if (exists && (S_ISBLK(status.st_mode) || S_ISSOCK(status.st_mode)))
		return vd_fail(err, VD_ERR_USAGE, "cannot write %s: it is a %s", path,
			       S_ISBLK(status.st_mode) ? "disk" : "socket");
	if (!exists && lstat(path, &status) == 0)
		return vd_fail(err, VD_ERR_USAGE, "cannot write %s: it is a broken link", path);
	if (exists && access(path, W_OK))
		return vd_fail(err, VD_ERR_USAGE, "cannot write %s: %m", path);
	return vd_file_is_stream(path) ? 0 : try_draft(path, err);
}

static int replace(const char *path, const void *bytes, size_t size_bytes, struct vd_error *err)
{
	vd_autofree char *target = final_path(path);
	vd_autofree char *draft = vd_format("%s.XXXXXX", target);
	vd_autoclose int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return vd_fail(err, VD_ERR_USAGE, "cannot write %s: %m", path);
	if (vd_fd_write(fd, bytes, size_bytes) || inherit(fd, target) || fsync(fd) ||
	    rename(draft, target)) {
		vd_error_set(err, VD_ERR_USAGE, "cannot write %s: %m", path);
		unlink(draft);
		return -1;
	}
	return 0;
}

int vd_file_write(const char *path, const void *bytes, size_t size_bytes, struct vd_error *err)
{
	if (vd_file_is_stream(path)) {
		int named = descriptor_named(path);
		vd_autoclose int stream =
			named >= 0 ? dup(named) : open(path, O_WRONLY | O_CLOEXEC);

		if (stream < 0 || vd_fd_write(stream, bytes, size_bytes))
			return vd_fail(err, VD_ERR_USAGE, "cannot write %s: %m", path);
		return 0;
	}

	sigset_t all, before;

	/* A signal that ends the process waits, or it would leave the draft behind. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);

	int failed = replace(path, bytes, size_bytes, err);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return failed;
}

void vd_fd_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}
