#include "run/observe.h"

#include "base/file.h"
#include "base/tee.h"
#include "input/files.h"
#include "run/collect.h"
#include "run/counters.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOG_VARIABLE "NCCL_DEBUG_FILE"
/* COLL and TUNING would add a line for every collective, and could fill the disk. */
#define SUBSYSTEMS "INIT,BOOTSTRAP,ENV,GRAPH,NET"
#define STEP "Reading the command's run"

/* A file that the user has chosen stays the place of NCCL's log. */
static void turn_on_logging(const char *folder)
{
	const char *own = vd_or(getenv("NCCL_DEBUG_SUBSYS"), "");
	vd_autofree char *subsystems = vd_format("%s%s" SUBSYSTEMS, own, *own ? "," : "");
	vd_autobuffer struct vd_buffer path = { 0 };

	for (const char *at = folder; *at; at++)
		vd_buffer_addf(&path, *at == '%' ? "%%%c" : "%c", *at);
	vd_buffer_addf(&path, "/nccl.%%h.%%p.log");
	if (!vd_same(getenv("NCCL_DEBUG"), "TRACE"))
		setenv("NCCL_DEBUG", "INFO", 1);
	if (*own != '^')
		setenv("NCCL_DEBUG_SUBSYS", subsystems, 1);
	if (!*vd_or(getenv(LOG_VARIABLE), ""))
		setenv(LOG_VARIABLE, path.bytes, 1);
}

/* NCCL puts the host for %h and the process for %p. */
static char *glob_of(const char *pattern)
{
	struct vd_buffer text = { 0 };

	for (const char *at = pattern; *at; at++) {
		bool varies = vd_starts(at, "%h") || vd_starts(at, "%p");

		vd_buffer_addf(&text, "%s%c", strchr("*?[\\", *at) ? "\\" : "", varies ? '*' : *at);
		at += varies || vd_starts(at, "%%");
	}
	return vd_buffer_take(&text);
}

/* The user's own pattern may match older logs too. The folder's age is by the same clock. */
static void find_logs(struct vd_observation *observation, const struct timespec *since)
{
	vd_autofree char *pattern = glob_of(vd_or(getenv(LOG_VARIABLE), ""));
	glob_t found = { 0 };
	struct stat file;

	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *path = found.gl_pathv[i];

		if (!vd_file_is_stream(path) && !stat(path, &file) && file.st_size &&
		    (file.st_mtim.tv_sec == since->tv_sec ? file.st_mtim.tv_nsec >= since->tv_nsec :
							    file.st_mtim.tv_sec > since->tv_sec))
			vd_strings_add(&observation->logs, path);
	}
	globfree(&found);
}

/* Their folder is about to go, so the evidence knows the files by their last names. */
static void drop_folder(const char *key, char **text, void *data)
{
	(void)key;
	for (char *at = *text; at && (at = strstr(at, data));)
		memmove(at, at + strlen(data), strlen(at + strlen(data)) + 1);
}

static void read_files(const struct vd_observation *observation, struct vd_evidence *evidence)
{
	vd_autostrings struct vd_strings paths = { 0 };
	vd_autofree char *prefix = vd_format("%s/", observation->folder);
	struct vd_error err = { 0 };

	vd_for_each(log, &observation->logs)
		vd_strings_add(&paths, *log);
	if (observation->output)
		vd_strings_add(&paths, observation->output);
	if (vd_files_read_all(evidence, &paths, (struct vd_marks){ 0 }, false, &err))
		vd_evidence_skip(evidence, STEP, true, "%s", err.message);
	else if (!evidence->nccl_jobs.count)
		vd_evidence_skip(evidence, STEP, true,
				 "the command ended with status %d, and NCCL logged nothing. A "
				 "launcher or container must pass on NCCL_DEBUG and " LOG_VARIABLE
				 ", which must be a whole path if the command changes its folder",
				 observation->status);
	/* Most programs print nothing that vmdiag reads, which is worth no remark. */
	for (size_t i = evidence->inputs.count; i > 0; i--) {
		struct vd_input *input = &evidence->inputs.at[i - 1];

		if (vd_same(input->file, observation->output) && vd_same(input->kind, "unknown") &&
		    !input->unread.value) {
			vd_struct_clear(&vd_input_type, input);
			vd_remove(&evidence->inputs, i - 1);
		}
	}
	vd_files_settle(evidence);
	vd_struct_each_string(&vd_evidence_type, evidence, drop_folder, prefix);
}

static void keep_output(struct vd_observation *observation, struct vd_tee *tee,
			struct vd_evidence *evidence)
{
	struct vd_tee_copy copy = vd_tee_finish(tee);
	vd_autofree char *printed = copy.text;
	vd_autofree char *command = vd_words_quote(observation->command);
	vd_autofree char *transcript = vd_format("$ %s\n%s", command, printed);
	vd_autofree char *path = vd_format("%s/output.log", observation->folder);
	struct vd_error err = { 0 };

	if (vd_file_write(path, transcript, strlen(transcript), &err))
		vd_evidence_skip(evidence, "The command's output", true, "%s", err.message);
	else
		observation->output = vd_steal(&path);
	observation->write_error = copy.write_error;
	if (copy.cut)
		vd_evidence_skip(evidence, "The middle of the command's output", true,
				 "it was too long to keep");
}

int vd_observe(struct vd_observation *observation, struct vd_evidence *evidence,
	       struct vd_error *err)
{
	int fds[] = { observation->output_to_stderr ? STDERR_FILENO : STDOUT_FILENO,
		      STDERR_FILENO };
	struct vd_machine *here = vd_collect_here(evidence, 0);
	struct vd_tee *tee = vd_tee_start(fds, err);
	struct stat folder = { 0 };

	if (!tee)
		return -1;
	stat(observation->folder, &folder);
	turn_on_logging(observation->folder);
	observation->status =
		vd_counters_around(observation->command, fds, vd_ensure(here->counters), err);
	keep_output(observation, tee, evidence);
	if (observation->status < 0)
		return -1;
	find_logs(observation, &folder.st_mtim);
	read_files(observation, evidence);
	/* Whatever else was found, a job that failed is not to be reported as sound. */
	for (size_t i = 0; i < evidence->nccl_jobs.count; i++) {
		if (vd_nccl_failure(&evidence->nccl_jobs.at[i]))
			return 0;
	}
	if (observation->status && evidence->nccl_jobs.count)
		vd_evidence_skip(evidence, "The rest of the command", true,
				 "it ended with status %d, and its output shows no error of NCCL's",
				 observation->status);
	return 0;
}

bool vd_observation_keep_logs(const struct vd_observation *observation, const char *folder)
{
	return observation->logs.count && vd_starts(observation->logs.at[0], observation->folder) &&
	       !rename(observation->folder, folder);
}

void vd_observation_clear(struct vd_observation *observation)
{
	vd_autostrings struct vd_strings names = { 0 };

	vd_folder_list(&names, "%s", observation->folder);
	vd_for_each(name, &names) {
		vd_autofree char *path = vd_format("%s/%s", observation->folder, *name);

		unlink(path);
	}
	rmdir(observation->folder);
	vd_strings_clear(&observation->logs);
	free(observation->output);
}
