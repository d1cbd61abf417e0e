/* Reading files with a bound, sysfs attributes, and writing a file whole or not at all. */
#ifndef VD_BASE_FILE_H
#define VD_BASE_FILE_H

#include "base/schema.h"

#define VD_SYSFS_MAX_BYTES ((size_t)1 << 20)

/* The file's bytes and a NUL. A file over max_bytes is an error. */
char *vd_file_read(const char *path, size_t max_bytes, struct vd_error *err);
/* Appends what is left in fd; `name` is for the error. */
int vd_fd_read(int fd, const char *name, size_t max_bytes, struct vd_buffer *bytes,
	       struct vd_error *err);

/*
 * These format their path, and give NULL or unknown for whatever cannot be read. A collector's
 * root is "" on a live machine: vd_attr("%s/sys/class/net/%s/mtu", root, name).
 */
char *vd_attr(const char *format, ...) VD_PRINTF(1, 2); /* trimmed */
struct vd_int vd_attr_int(const char *format, ...) VD_PRINTF(1, 2); /* decimal, or 0x hex */
char *vd_link_name(const char *format, ...) VD_PRINTF(1, 2); /* last part of a link's target */
bool vd_exists(const char *format, ...) VD_PRINTF(1, 2);
/* Adds a folder's entries, less those that start with a dot, in natural order. */
bool vd_folder_list(struct vd_strings *names, const char *format, ...) VD_PRINTF(2, 3);

/* The last dot of a path's last part and what follows it, or "". */
const char *vd_path_ending(const char *path);
/* Puts a dot and the tag before the ending: report.TAG.json. */
char *vd_path_tagged(const char *path, const char *tag);

/* A device, a pipe, or a descriptor's path such as /dev/stdout: written into, and not replaced. */
bool vd_file_is_stream(const char *path);
/* Whether the pipe or terminal behind fd has nobody at its other end any more. */
bool vd_fd_is_deserted(int fd);
/* Writes all the bytes, and waits where a descriptor would not block. It fails with errno. */
int vd_fd_write(int fd, const void *bytes, size_t size_bytes);
/* Closes a descriptor that is open, and sets it to -1. */
void vd_fd_close(int *fd);

/* Whether vd_file_write() could write there, asked before the work that it would lose. */
int vd_file_check_writable(const char *path, struct vd_error *err);
/* Replaces a file by renaming, and keeps its owner and mode; or writes straight into a stream. */
int vd_file_write(const char *path, const void *bytes, size_t size_bytes, struct vd_error *err);

#endif
