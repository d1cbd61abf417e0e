/* Running another program for its output. */
#ifndef VD_BASE_PROCESS_H
#define VD_BASE_PROCESS_H

#include "base/error.h"

/* The full path of a program on PATH or in the sbin folders, or NULL. The caller frees it. */
char *vd_program_find(const char *name);

/*
 * Runs argv, through no shell and with no input, and returns all that it printed on both streams.
 * With `status` NULL, a status other than 0 is an error. Past the deadline the program's whole
 * process group is killed.
 */
char *vd_process_output(const char *const *argv, int timeout_ms, int *status, struct vd_error *err);

#endif
