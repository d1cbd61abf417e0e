/* Shared libraries that are loaded when a command needs them, so that vmdiag starts without. */
#ifndef VD_BASE_LIBRARY_H
#define VD_BASE_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Folders, separated by colons, that are searched before all others. Workers inherit it. */
#define VD_LIBRARY_PATH_VARIABLE "VMDIAG_LIBRARY_PATH"

/* One function pointer in the caller's table. The member is named as the library exports it. */
struct vd_symbol {
	const char *name;
	size_t offset;
	bool optional; /* left NULL where the library lacks it */
};

#define VD_SYMBOL(type, member)                        \
	{                                              \
#member, offsetof(type, member), false \
	}
#define VD_SYMBOL_OPTIONAL(type, member)              \
	{                                             \
#member, offsetof(type, member), true \
	}

struct vd_library {
	const char *title; /* as it stands in a sentence: "the CUDA runtime" */
	const char *const *files; /* newest first, ending with NULL */
	const struct vd_symbol *symbols; /* ending with { 0 } */
	const char *how_to_get; /* ends the error message */
	/* Not part of a toolkit or a wheel. A toolkit's copy of a driver library is only a stub. */
	bool system_only;
	/* Optional: refuse a copy that loads but cannot work here, so that the search goes on. */
	int (*check)(void *table, struct vd_error *err);
	const char *const *homes; /* optional: variables that name its installation */
};

/*
 * Load a library and fill `table` with its functions. Returns the file that was loaded, which the
 * caller frees, or NULL. A library is never unloaded: CUDA's threads and exit handlers outlive use.
 *
 * `path` is a file or folder that the user named, and then nothing else is tried. With NULL the
 * order is VMDIAG_LIBRARY_PATH, the library's `homes`, the loader's path, CUDA_HOME, CUDA_PATH,
 * NCCL_HOME, the active Python environment with its NVIDIA wheels, and /usr/local/cuda. Under
 * torchrun those wheels come second.
 */
char *vd_library_load(const struct vd_library *library, const char *path, void *table,
		      struct vd_error *err);
/* The same for the copy that the active Python environment brings along, if it has one. */
char *vd_library_load_pythons(const struct vd_library *library, void *table);
/* If a Python started this process, its environment becomes the active one, for workers too. */
void vd_library_adopt_parents_python(void);

#endif
