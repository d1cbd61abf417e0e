#include "cli/command.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/tarball.h"
#include "base/units.h"
#include "cli/status.h"
#include "input/files.h"
#include "reports/counters.h"
#include "reports/facts.h"
#include "reports/nccl.h"
#include "reports/topo.h"
#include "run/capture.h"
#include "run/observe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* GitHub takes attachments of 25 MB. The result holds what all logs said, however many. */
#define ALL_LOGS_BYTES (16 * VD_MIB)
#define LOG_END_BYTES VD_MIB

struct report_args {
	bool no_redact;
};

static const struct vd_option options[] = {
	VD_FLAG("no-redact", struct report_args, no_redact,
		"keep names and addresses, and add the command's own output to the archive"),
	{ 0 },
};

static void report(struct vd_term *term, const struct vd_result *result)
{
	vd_report_nccl(term, result);
	if (term->out == stdout)
		return;
	vd_report_counters_moved(term, result);
	vd_report_topo(term, result);
}

/*
 * Gives the name that the two files start with. Making its hidden folder claims it, so that ranks
 * which start together get one each. The folder is here because other nodes are likeliest to see
 * it.
 */
static char *claim_stem(char **folder, struct vd_error *err)
{
	vd_autofree char *here = get_current_dir_name();
	vd_autofree char *stamp = vd_time_stamp();

	for (unsigned number = 1; here; number++) {
		vd_autofree char *stem = number > 1 ?
						 vd_format("vmdiag-report-%s-%u", stamp, number) :
						 vd_format("vmdiag-report-%s", stamp);
		vd_autofree char *path = vd_format("%s/.%s", here, stem);

		if (mkdir(path, 0700)) {
			if (errno != EEXIST)
				break;
		} else if (vd_exists("%s.md", stem) || vd_exists("%s.tar.gz", stem)) {
			rmdir(path);
		} else {
			*folder = vd_steal(&path);
			return vd_steal(&stem);
		}
	}
	vd_error_set(err, VD_ERR_USAGE, "the report cannot be written in the working folder: %m");
	return NULL;
}

static int inspect(struct vd_call *call, struct vd_error *err)
{
	vd_auto(vd_cluster) struct vd_cluster *here =
		vd_cluster_new(&(struct vd_launch){ 0 }, NULL, err);

	if (!here)
		return -1;
	vd_cluster_record(here, vd_ensure(call->evidence->roster));
	return vd_capture_whole(here, call->evidence, err);
}

static char *public_text(const struct vd_call *call, char *text)
{
	struct vd_buffer shown = { 0 };

	if (!call->redact)
		return vd_copy(text);
	for (const char *line; (line = strsep(&text, "\n")) && (text || *line);) {
		vd_autofree char *redacted = vd_redact_message(call->redactor, line);

		vd_buffer_addf(&shown, "%s\n", redacted);
	}
	return vd_buffer_take(&shown);
}

/* Of a long log, its start and its end. */
static char *read_ends(const char *path, size_t end_bytes)
{
	vd_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(fd, 0, SEEK_END);
	vd_autofree char *start = vd_alloc(2 * end_bytes + 1, 1);
	vd_autofree char *end = vd_alloc(end_bytes + 1, 1);
	bool is_long = size > (off_t)(2 * end_bytes);

	if (pread(fd, start, is_long ? end_bytes : 2 * end_bytes, 0) < 0 ||
	    (is_long && pread(fd, end, end_bytes, size - (off_t)end_bytes) < 0))
		return vd_format("[it could not be read: %m]\n");
	return vd_format("%s%s%s", start, is_long ? "\n[the middle is left out]\n" : "", end);
}

static void add_log(struct vd_tarball *archive, const struct vd_call *call, const char *stem,
		    const char *name, char *text)
{
	vd_autofree char *shown = public_text(call, text);
	vd_autofree char *member = vd_format("%s/" VD_LOGS_ALREADY_READ "/%s", stem, name);

	vd_tarball_add(archive, member, shown);
}

/* The name under which findings cite the log. */
static char *log_name(const struct vd_call *call, const struct vd_observation *observation,
		      const char *path)
{
	vd_autofree char *folder = vd_format("%s/", observation->folder);
	const char *known = vd_or(vd_after(path, folder), path);
	char *name = call->redact ? vd_redact_message(call->redactor, known) : vd_copy(known);

	for (char *slash = name; (slash = strchr(slash, '/'));)
		*slash = '_';
	return name;
}

/* Those with a warning go first. Gives the number for which there was no room. */
static size_t add_nccl_logs(struct vd_tarball *archive, const struct vd_call *call,
			    const char *stem, const struct vd_observation *observation)
{
	const struct vd_strings *logs = &observation->logs;
	size_t bytes = 0, added = 0;

	for (int warned = 1; warned >= 0; warned--) {
		for (size_t i = 0; i < logs->count && bytes < ALL_LOGS_BYTES; i++) {
			vd_autofree char *text = read_ends(logs->at[i], LOG_END_BYTES);
			vd_autofree char *name = log_name(call, observation, logs->at[i]);

			if (vd_has(text, " NCCL WARN ") != warned)
				continue;
			bytes += strlen(text);
			added++;
			add_log(archive, call, stem, name, text);
		}
	}
	return logs->count - added;
}

static void fill_archive(struct vd_tarball *archive, const struct vd_call *call, const char *stem,
			 const struct vd_result *result, const struct vd_observation *observation)
{
	vd_autofree char *member = vd_format("%s/result.json", stem);
	vd_autofree char *json = vd_call_text(call, result, report, member);

	vd_tarball_add(archive, member, json);

	size_t left_out = add_nccl_logs(archive, call, stem, observation);

	if (left_out)
		vd_print_message(
			stderr,
			"The archive has no room for %zu of NCCL's %zu logs. Its result holds "
			"what they said. To keep them all, set NCCL_DEBUG_FILE.",
			left_out, observation->logs.count);
	/* A program may print anything, and no rule can tell what of it is private. */
	if (!observation->output || call->redact)
		return;

	vd_autofree char *output = read_ends(observation->output, ALL_LOGS_BYTES / 2);

	add_log(archive, call, stem, "output.log", output);
}

static int conclude(struct vd_call *call, const char *stem, struct vd_tarball *archive,
		    const struct vd_observation *observation, struct vd_error *err)
{
	vd_auto(vd_result) struct vd_result *result = vd_call_diagnose(call, VD_RULES_ALL);
	vd_autofree char *page_path = vd_format("%s.md", stem);
	vd_autofree char *archive_path = vd_format("%s.tar.gz", stem);
	vd_autofree char *page = vd_call_text(call, result, report, page_path);

	fill_archive(archive, call, stem, result, observation);
	if (vd_file_write(page_path, page, strlen(page), err) ||
	    vd_tarball_write(archive, archive_path, err) || vd_call_save(call, result, report, err))
		return -1;
	/* Standard output is the command's. */
	if (call->json || !call->rest.count)
		vd_call_print(call, result, report);
	fflush(stdout);
	vd_status_erase();
	vd_print_message(stderr, "Paste %s into the bug report, and attach %s. %s", page_path,
			 archive_path,
			 call->redact ? "Both are redacted." : "Neither is redacted.");
	return (int)vd_exit_status(result);
}

static int run(struct vd_call *call, void *values, struct vd_error *err)
{
	const struct report_args *args = values;

	if (args->no_redact && call->redact)
		return vd_fail(err, VD_ERR_USAGE, "give --redact or --no-redact, not both");

	vd_auto(vd_tarball) struct vd_tarball *archive = vd_tarball_new(err);
	vd_autofree char *folder = NULL;
	vd_autofree char *stem = archive ? claim_stem(&folder, err) : NULL;

	if (!stem)
		return -1;

	__attribute__((cleanup(vd_observation_clear))) struct vd_observation observation = {
		&call->rest, folder, .output_to_stderr = call->json
	};

	call->redact = !args->no_redact;
	call->opening = vd_report_facts;
	if (inspect(call, err) ||
	    (call->rest.count && vd_observe(&observation, call->evidence, err)))
		return -1;
	/* It starts only now, since an error on the user's own terminal needs none. */
	if (call->redact && !call->redactor)
		call->redactor = vd_redactor_new();

	int own = conclude(call, stem, archive, &observation, err);
	vd_autofree char *kept = vd_format("%s-logs", stem);

	/* A failure may not come again, and the report hides which host was at fault. */
	if ((observation.status || own < 0) && vd_observation_keep_logs(&observation, kept))
		vd_print_message(stderr,
				 "NCCL's logs are kept for you in %s, and are not redacted.", kept);
	/* A script that tests the command's status must not see it change over a full disk. */
	if (own < 0 && call->rest.count)
		vd_print_message(stderr, "vmdiag report: %s", err->message);
	if (observation.write_error && !observation.status)
		return vd_fail(err, VD_ERR_USAGE, "cannot write the command's output: %s",
			       strerror(observation.write_error));
	return call->rest.count ? observation.status : own;
}

const struct vd_command vd_report_command = {
	.name = "report",
	.usage = "[OPTION]... [-- COMMAND [ARG]...]",
	.summary = "write one page and one archive for a bug report",
	.description =
		"Reads this machine, and runs the command, if there is one, with NCCL's log sent "
		"to files and the NICs' counters read around it. The command's output and exit "
		"status are passed on. It writes two files in the working folder: a Markdown page "
		"with the verdict and the facts that NCCL's maintainers ask for, and an archive "
		"that 'vmdiag diagnose' reads. Both are redacted, so they can be posted in public.",
	.examples = "vmdiag report\n"
		    "vmdiag report -- torchrun --nproc-per-node 8 train.py\n"
		    "vmdiag report --no-redact -- srun -N 2 all_reduce_perf -b 1G -e 8G -f 2",
	.options = options,
	.args_bytes = sizeof(struct report_args),
	.takes = VD_TAKES_COMMAND | VD_TAKES_LINK_RATE,
	.run = run,
};
