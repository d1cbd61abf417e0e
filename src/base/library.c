#include "base/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/process.h"
#include "base/strings.h"

#define WHEELS "lib/python3*/*-packages/nvidia/*/lib"

struct search {
	const struct vd_library *library;
	void *table;
	char *loaded;
	char *refusal; /* why the first copy that exists could not be used */
};

static void refuse(struct search *search, const char *file, const char *why)
{
	if (search->refusal)
		return;
	search->refusal = strstr(why, file) ? vd_copy(why) : vd_format("%s: %s", file, why);
}

static void clear_table(const struct search *search)
{
	for (const struct vd_symbol *symbol = search->library->symbols; symbol->name; symbol++)
		memset((char *)search->table + symbol->offset, 0, sizeof(void *));
}

static int fill_table(const struct search *search, void *handle, struct vd_error *err)
{
	for (const struct vd_symbol *symbol = search->library->symbols; symbol->name; symbol++) {
		void *address = dlsym(handle, symbol->name);

		if (!address && !symbol->optional)
			return vd_fail(err, VD_ERR_MISSING, "it lacks %s", symbol->name);
		memcpy((char *)search->table + symbol->offset, (void *)&address, sizeof(address));
	}
	return search->library->check ? search->library->check(search->table, err) : 0;
}

/* A name without a slash goes through the loader's own search. */
static bool try_file(struct search *search, const char *file)
{
	void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	struct vd_error why = { 0 };
	struct link_map *map = NULL;

	if (!handle) {
		const char *message = dlerror();
		size_t length = strlen(file);

		/* For a file that is merely absent, the loader's message starts with its name. */
		if (message && (strchr(file, '/') || strncmp(message, file, length) != 0 ||
				!strstr(message, "No such file")))
			refuse(search, file, message);
		return false;
	}
	if (!dlinfo(handle, RTLD_DI_LINKMAP, (void *)&map) && map->l_name[0])
		file = map->l_name;
	if (fill_table(search, handle, &why)) {
		refuse(search, file, why.message);
		clear_table(search);
		return false;
	}
	search->loaded = vd_copy(file);
	return true;
}

static bool try_folder(struct search *search, const char *folder)
{
	for (const char *const *name = search->library->files; *name; name++) {
		vd_autofree char *file = vd_format("%s/%s", folder, *name);

		if (!access(file, F_OK) && try_file(search, file))
			return true;
	}
	return false;
}

static bool try_layout(struct search *search, const char *prefix, const char *layout)
{
	vd_autofree char *pattern = vd_format("%s/%s", prefix, layout);
	glob_t folders = { 0 };
	bool found = false;

	glob(pattern, GLOB_ONLYDIR, NULL, &folders);
	for (size_t i = 0; !found && i < folders.gl_pathc; i++)
		found = try_folder(search, folders.gl_pathv[i]);
	globfree(&folders);
	return found;
}

/* Where toolkits, conda and NVIDIA's wheels keep libraries under their prefix. */
static bool try_prefix(struct search *search, const char *prefix)
{
	static const char *const layouts[] = { "lib64", "lib", "targets/*/lib", "lib/*-linux-gnu",
					       WHEELS };

	for (size_t i = 0; prefix && *prefix && i < VD_COUNT(layouts); i++) {
		if (try_layout(search, prefix, layouts[i]))
			return true;
	}
	return false;
}

static bool try_each(struct search *search, const char *variable,
		     bool (*try_one)(struct search *, const char *))
{
	const char *value = getenv(variable);
	vd_autofree char *list = vd_copy(value ? value : "");
	char *rest = NULL;

	for (char *item = strtok_r(list, ":", &rest); item; item = strtok_r(NULL, ":", &rest))
		if (try_one(search, item))
			return true;
	return false;
}

static bool try_loader(struct search *search)
{
	for (const char *const *name = search->library->files; *name; name++)
		if (try_file(search, *name))
			return true;
	return false;
}

/* An image often activates its environment by PATH alone. */
static bool try_python_in(struct search *search, const char *bin)
{
	vd_autofree char *python = vd_format("%s/python3", bin);
	vd_autofree char *prefix = vd_format("%s/..", bin);

	return bin[0] == '/' && !access(python, X_OK) && try_prefix(search, prefix);
}

static bool try_installations(struct search *search)
{
	static const char *const variables[] = { "CUDA_HOME", "CUDA_PATH", "NCCL_HOME",
						 "VIRTUAL_ENV", "CONDA_PREFIX" };
	const char *home = getenv("HOME");
	vd_autofree char *user = home ? vd_format("%s/.local", home) : NULL;

	for (size_t i = 0; i < VD_COUNT(variables); i++)
		if (try_prefix(search, getenv(variables[i])))
			return true;
	return try_each(search, "PATH", try_python_in) || try_prefix(search, user) ||
	       try_prefix(search, "/usr/local") || try_prefix(search, "/usr/local/cuda");
}

static bool try_homes(struct search *search)
{
	for (const char *const *home = search->library->homes; home && *home; home++)
		if (try_prefix(search, getenv(*home)))
			return true;
	return false;
}

static char *python_prefix(void)
{
	const char *named = vd_or(getenv("VIRTUAL_ENV"), getenv("CONDA_PREFIX"));
	vd_autofree char *python = named ? NULL : vd_program_find("python3");

	if (python && vd_ends(python, "/bin/python3"))
		return vd_copy_n(python, strlen(python) - strlen("/bin/python3"));
	return vd_copy(named);
}

static bool try_python(struct search *search)
{
	vd_autofree char *prefix = python_prefix();
	vd_autofree char *user = vd_format("%s/.local", vd_or(getenv("HOME"), ""));

	if (!prefix)
		return false;
	/* For the system's own Python, pip installs into these two. */
	if (!*prefix || vd_same(prefix, "/usr"))
		return try_layout(search, user, WHEELS) || try_layout(search, "/usr/local", WHEELS);
	return try_layout(search, prefix, WHEELS) ||
	       (vd_exists("%s/conda-meta", prefix) && try_layout(search, prefix, "lib"));
}

static bool try_everywhere(struct search *search)
{
	/* vmdiag then stands in for a PyTorch job, which takes its wheels before the system's. */
	bool as_pytorch = getenv("TORCHELASTIC_RUN_ID") && !search->library->system_only;

	if (try_each(search, VD_LIBRARY_PATH_VARIABLE, try_folder) ||
	    (as_pytorch && try_python(search)) || try_homes(search) || try_loader(search))
		return true;
	/* Kubernetes mounts the host's driver here, and not every image tells the loader. */
	if (search->library->system_only)
		return try_prefix(search, "/usr/local/nvidia");
	return try_installations(search);
}

static bool try_named(struct search *search, const char *path)
{
	vd_autofree char *file = vd_format("%s%s", strchr(path, '/') ? "" : "./", path);
	struct stat status;

	if (!stat(path, &status) && S_ISDIR(status.st_mode))
		return try_folder(search, path) || try_prefix(search, path);
	return try_file(search, file);
}

char *vd_library_load(const struct vd_library *library, const char *path, void *table,
		      struct vd_error *err)
{
	struct search search = { .library = library, .table = table };

	if (path ? try_named(&search, path) : try_everywhere(&search)) {
		free(search.refusal);
		return search.loaded;
	}
	if (search.refusal)
		vd_error_set(err, VD_ERR_MISSING, "cannot use %s: %s; %s", library->title,
			     search.refusal, library->how_to_get);
	else if (path)
		vd_error_set(err, VD_ERR_MISSING, "%s (%s) is not in %s", library->title,
			     library->files[0], path);
	else
		vd_error_set(err, VD_ERR_MISSING, "cannot find %s (%s); %s", library->title,
			     library->files[0], library->how_to_get);
	free(search.refusal);
	return NULL;
}

char *vd_library_load_pythons(const struct vd_library *library, void *table)
{
	struct search search = { .library = library, .table = table };

	try_python(&search);
	free(search.refusal);
	return search.loaded;
}

void vd_library_adopt_parents_python(void)
{
	/* The first word ends at its NUL. /proc/PID/exe would lead out of a virtual environment. */
	vd_autofree char *program = vd_attr("/proc/%d/cmdline", (int)getppid());
	char *bin = vd_starts(program, "/") ? strstr(program, "/bin/python") : NULL;

	if (!bin)
		return;
	*bin = '\0';
	setenv("VIRTUAL_ENV", program, 1);
}
