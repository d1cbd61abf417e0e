#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"
#include "cli/as_rank.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/redaction.h"
#include "cli/status.h"
#include "reports/fleet.h"
#include "run/baseline.h"
#include "version.h"

#include <unistd.h>

static const struct vd_command *find_in(const struct vd_command *const *commands, const char *name)
{
	while (*commands && !vd_same((*commands)->name, name))
		commands++;
	return *commands;
}

static const struct vd_command *command_named(const char *name)
{
	const struct vd_command *command = find_in(vd_commands, name);

	return command ? command : find_in(vd_hidden_commands, name);
}

/* The file that follows -o's value on the command line, as the second word of a glob does. */
static const char *operand_after(const struct vd_call *call, const char *output)
{
	for (int i = 1; (call->command->takes & VD_TAKES_FILES) && i + 1 < call->argc; i++) {
		if (vd_same(call->argv[i], output) &&
		    vd_strings_has(&call->operands, call->argv[i + 1]))
			return call->argv[i + 1];
	}
	return NULL;
}

static int check_outputs(struct vd_call *call, const struct vd_option_groups *groups,
			 const void *args, struct vd_error *err)
{
	const struct vd_command *command = call->command;
	enum vd_content own = command->writes ? command->writes(args) : VD_CONTENT_NONE;

	vd_options_inputs(groups, &call->inputs);
	if (command->takes & VD_TAKES_FILES) {
		vd_for_each(operand, &call->operands)
			vd_strings_add(&call->inputs, *operand);
	}
	vd_for_each(path, &call->outputs) {
		if (vd_call_check_file(call, *path, own ? own : vd_output_content(*path), err))
			return -1;

		const char *next = operand_after(call, *path);

		if (next && !vd_same(*path, call->baseline) &&
		    vd_destination_check_glob(*path, next, call->redact, err))
			return -1;
	}
	return 0;
}

/* Everything that can be refused is refused here, before anything is measured. */
static int prepare(struct vd_call *call, const struct vd_option_groups *groups, const void *args,
		   struct vd_error *err)
{
	if (!(call->command->takes & VD_TAKES_COMMAND)) {
		vd_for_each(word, &call->rest)
			vd_strings_add(&call->operands, *word);
	}
	if (call->operands.count > call->command->max_operands)
		return vd_fail(err, VD_ERR_USAGE, "unexpected argument '%s'",
			       call->operands.at[call->command->max_operands]);
	vd_for_each(id, &call->ignore) {
		if (!vd_cause_named(*id))
			return vd_fail(
				err, VD_ERR_USAGE,
				"--ignore: no finding is called '%s'; 'vmdiag explain' lists them",
				*id);
	}
	if (check_outputs(call, groups, args, err))
		return -1;
	if (call->baseline && vd_baseline_read(call->evidence, call->baseline, err))
		return vd_context(err, "--baseline");
	vd_settings_update(&call->evidence->settings, &call->env);
	if (call->link_rate_gbps > 0)
		call->evidence->link_rate_gbps = vd_real(call->link_rate_gbps);
	if (call->min_busbw_gbytes_s > 0)
		call->evidence->stated.min_busbw_gbytes_s = vd_real(call->min_busbw_gbytes_s);
	return 0;
}

static int report_error(const struct vd_call *call, const struct vd_error *err)
{
	struct vd_term term = vd_term_on(stderr);
	bool usage = err->kind == VD_ERR_USAGE || err->kind == VD_ERR_INPUT ||
		     err->kind == VD_ERR_NOT_TEXT;
	vd_autofree char *cause = vd_call_public(call, err->message);
	vd_autofree char *instead = vd_call_public(call, call->instead);

	vd_status_erase();
	fflush(stdout);
	vd_print_message(stderr, "vmdiag %s: %s", call->command->name, cause);
	if (instead)
		vd_term_command(&term, 2, instead);
	if (call->json && !call->printed) {
		vd_autofree char *whole =
			vd_format("%s%s%s", cause, instead ? " " : "", vd_or(instead, ""));
		vd_autofree char *message = vd_utf8_printable(whole);
		vd_autojson *json = json_pack("{siso}", "format", VD_RESULT_FORMAT, "error",
					      vd_json_string(message));

		json_dumpf(json, stdout, 0);
		putchar('\n');
	}
	return usage ? VD_EXIT_USAGE : VD_EXIT_NOT_MEASURED;
}

static int parse_and_run(struct vd_call *call, const struct vd_option_groups *groups, void *args,
			 struct vd_error *err)
{
	struct vd_term term = vd_term_on(stdout);
	int failed = vd_options_parse(groups, call->argc - 1, call->argv + 1, &call->operands,
				      &call->rest, err);

	vd_call_start_redaction(call);
	if (failed)
		return vd_fail(err, err->kind, "%s\nSee 'vmdiag %s --help'.", err->message,
			       call->command->name);
	if (call->help) {
		vd_help_command(&term, call->command, groups);
		return VD_EXIT_CLEAN;
	}

	int status = 0;

	if (!vd_call_leads(call, args, &status, err))
		return status;
	if (prepare(call, groups, args, err))
		return -1;
	status = call->command->run(call, args, err);

	/* Interrupted before its first measurement, it still has what the nodes told it. */
	if (status < 0 && err->kind == VD_ERR_INTERRUPTED && call->evidence->roster &&
	    !call->printed)
		return vd_finish(call, VD_RULES_FLEET, vd_report_fleet, err);
	return status;
}

/* A reader that has left, such as head, is no error. A full disk is. */
static int flush_output(int status)
{
	if ((!fflush(stdout) && !ferror(stdout)) || vd_fd_is_deserted(STDOUT_FILENO))
		return status;
	perror("vmdiag: cannot write the output");
	clearerr(stdout);
	return VD_EXIT_USAGE;
}

static int run_command(const struct vd_command *command, int argc, char **argv)
{
	vd_auto(vd_evidence) struct vd_evidence *evidence = vd_new(struct vd_evidence);
	vd_autofree void *args = vd_alloc(1, command->args_bytes);
	struct vd_call call = {
		.command = command, .argc = argc, .argv = argv, .evidence = evidence
	};
	vd_autoarray struct vd_option_groups groups = vd_command_options(command, &call, args);
	struct vd_status status;
	struct vd_error err = { 0 };

	if (command->defaults)
		memcpy(args, command->defaults, command->args_bytes);
	call.progress = vd_status_progress(&status);

	int outcome = parse_and_run(&call, &groups, args, &err);

	vd_for_each(line, &call.last_words) {
		vd_autofree char *shown = vd_call_public(&call, *line);

		fflush(stdout);
		vd_print_message(stderr, "%s", shown);
	}
	if (outcome < 0)
		outcome = report_error(&call, &err);
	/* A launcher kills all ranks when one fails, so the others end only once all is written. */
	outcome = flush_output(outcome);
	vd_party_end(call.nodes.launch.party, outcome);
	vd_options_clear(&groups);
	vd_strings_clear(&call.operands);
	vd_strings_clear(&call.rest);
	vd_strings_clear(&call.inputs);
	vd_strings_clear(&call.written);
	vd_strings_clear(&call.last_words);
	free(call.instead);
	vd_redactor_free(call.redactor);
	return outcome;
}

static int dispatch(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : NULL;
	const struct vd_command *command = command_named(word);
	struct vd_term term = vd_term_on(word ? stdout : stderr);

	/* A worker or an agent has nothing to save, and goes when its leader has. */
	if (!find_in(vd_hidden_commands, word))
		vd_survive_failed_writes();
	if (command)
		return run_command(command, argc, argv);
	if (vd_same(word, "--version") || vd_same(word, "-V")) {
		puts("vmdiag " VD_VERSION);
		return VD_EXIT_CLEAN;
	}
	if (vd_same(word, "help") && argc == 3 && (command = command_named(argv[2])))
		return run_command(command, argc, (char *[]){ argv[0], argv[2], "--help", NULL });
	if (!word || vd_same(word, "--help") || vd_same(word, "-h") || vd_same(word, "help")) {
		vd_help_overview(&term);
		return word ? VD_EXIT_CLEAN : VD_EXIT_USAGE;
	}
	vd_print_message(stderr, "vmdiag: unknown command '%s'\nSee 'vmdiag --help'.", word);
	return VD_EXIT_USAGE;
}

int main(int argc, char **argv)
{
	return flush_output(dispatch(argc, argv));
}
