/* A command: its table of options, and a function that fills the evidence and calls vd_finish(). */
#ifndef VD_CLI_COMMAND_H
#define VD_CLI_COMMAND_H

#include "base/progress.h"
#include "cli/destination.h"
#include "cli/launch.h"
#include "cli/options.h"
#include "diag/redact.h"
#include "diag/result.h"
#include "reports/term.h"

enum vd_exit {
	VD_EXIT_CLEAN,
	VD_EXIT_FOUND,
	VD_EXIT_USAGE,
	VD_EXIT_NOT_MEASURED
};

/* The shared options that a command takes. Every command has --help, --json, -o and --verbose. */
enum vd_takes {
	VD_TAKES_ENV = 1 << 0,
	VD_TAKES_LINK_RATE = 1 << 1,
	VD_TAKES_LAUNCH = 1 << 2,
	VD_TAKES_BASELINE = 1 << 3,
	VD_TAKES_COMMAND = 1 << 4, /* the words after "--" are a command, and not operands */
	VD_TAKES_NO_RESULT = 1 << 5, /* it has no findings, for --redact and --ignore to act on */
	VD_TAKES_OWN_OUTPUT = 1 << 6, /* its own table has -o, since the file is no report */
	VD_TAKES_FILES = 1 << 7, /* its operands are files and folders that it reads */
	VD_TAKES_PASS_MARK = 1 << 8,
};

/* The step that is missing from a run that was interrupted and names no other. */
#define VD_REST_OF_RUN "The rest of the run"

typedef void vd_report_fn(struct vd_term *term, const struct vd_result *result);

/* One run of a command. --env and --link-rate are already in the evidence. */
struct vd_call {
	const struct vd_command *command;
	int argc; /* the whole command line */
	char **argv;
	struct vd_strings operands;
	struct vd_strings rest;
	bool help, json, verbose, redact;
	struct vd_strings inputs; /* the files and folders that no output may replace */
	struct vd_strings outputs; /* from -o; each was checked before the command ran */
	struct vd_strings written; /* the files that were written, under the names that they got */
	struct vd_strings last_words; /* notices for main() to print below the report */
	const char *baseline;
	struct vd_strings ignore;
	struct vd_settings env;
	double link_rate_gbps;
	double min_busbw_gbytes_s;
	struct vd_launch_args nodes;
	struct vd_evidence *evidence;
	struct vd_progress progress; /* to standard error */
	struct vd_redactor *redactor; /* with --redact */
	struct vd_progress unredacted_progress; /* where `progress` then passes its lines */
	vd_report_fn *opening; /* what a page has right under its verdict; may be NULL */
	bool open_ended; /* Ctrl-C may be its normal end, so it marks a run as cut short itself */
	bool save_anyway; /* the result cost so much that it is saved even without -o */
	bool printed; /* the result is out, so an error adds no second JSON object */
	char *instead; /* a command line to show after the error; main() frees it */
};

struct vd_command {
	const char *name;
	const char *usage; /* what follows the name; a line for each form; NULL for [OPTION]... */
	const char *summary; /* for the list of commands: at most 62 characters */
	const char *description;
	const char *examples; /* a command on each line */
	const struct vd_option *options;
	size_t args_bytes;
	const void *defaults; /* the args before parsing; NULL for zeroes */
	unsigned takes;
	bool measures; /* it loads the hardware, so an undecided result is a failure */
	const char *loads; /* the verbs by which it does so (run/own_orders.h) */
	unsigned max_operands;
	/* Whether each of a job's ranks runs it by itself, and joins no other. May be NULL. */
	bool (*stays_alone)(const struct vd_call *call, const void *args);
	/* What -o gets in place of a result, or VD_CONTENT_NONE. May be NULL. */
	enum vd_content (*writes)(const void *args);
	/* Returns the exit status, or -1 and err. */
	int (*run)(struct vd_call *call, void *args, struct vd_error *err);
};

/* Both end in NULL. The hidden ones are for vmdiag and its build, and no help lists them. */
extern const struct vd_command *const vd_commands[];
extern const struct vd_command *const vd_hidden_commands[];

#define vd_for_each_command(command) \
	for (const struct vd_command *const *command = vd_commands; *command; command++)

/* The tables of a command's options, its own first, bound to `call` and `args`. */
struct vd_option_groups vd_command_options(const struct vd_command *command, struct vd_call *call,
					   void *args);

/*
 * Runs the families' rules, prints the report and the verdict (or the JSON), writes -o, and
 * returns the exit status. `report` may be NULL.
 */
int vd_finish(struct vd_call *call, unsigned families, vd_report_fn *report, struct vd_error *err);

/* The steps of vd_finish(), for a command that ends differently. */
struct vd_result *vd_call_diagnose(struct vd_call *call, unsigned families);
/* Saves, prints, and gives the exit status or -1. */
int vd_call_conclude(struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		     struct vd_error *err);
int vd_call_save(struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		 struct vd_error *err);
/* What a file with that path's ending would get. */
char *vd_call_text(const struct vd_call *call, const struct vd_result *result, vd_report_fn *report,
		   const char *path);
void vd_call_print(struct vd_call *call, const struct vd_result *result, vd_report_fn *report);
enum vd_exit vd_exit_status(const struct vd_result *result);

/* Whether a file other than those of -o may be written. Ask before the work. */
int vd_call_check_file(const struct vd_call *call, const char *path, enum vd_content content,
		       struct vd_error *err);
/* Writes the file, or one beside it if what is there has to stay (cli/destination.h). */
int vd_call_write_file(struct vd_call *call, const char *path, enum vd_content content,
		       const char *text, struct vd_error *err);
/* For --emit. Refuses the shared options that cannot go with it; ask before the work. */
int vd_call_check_emit(const struct vd_call *call, struct vd_error *err);
/* Writes `text` to -o, or else to standard output unless --json takes that. */
int vd_call_deliver(struct vd_call *call, enum vd_content content, const char *text,
		    struct vd_error *err);
/* The same, and with --json it prints the result. */
int vd_call_emit(struct vd_call *call, const struct vd_result *result, enum vd_content content,
		 const char *text, struct vd_error *err);
/* Saves a result under a name of its own: in the working folder, or else in the temporary one. */
void vd_call_rescue(struct vd_call *call, const char *json);

#endif
