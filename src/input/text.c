#include "input/text.h"

#include "base/prefix.h"
#include "input/kinds/nccl.h"
#include "input/parts.h"
#include "input/result.h"
#include "pci/lspci.h"

#include <ctype.h>

/* Text up to this size is read whole. More is streamed if it can only be a job's log. */
#define WHOLE_BYTES ((size_t)8 << 20)
#define PIECE_BYTES ((size_t)1 << 20)
#define MAX_PARTS 20000
#define SHOWN_BYTES 48
#define LONGEST_PROMPT_BYTES 512

/* Readers start their errors with "FILE: " or "FILE:LINE: ", and an input names its file. */
static char *without_path(const char *path, const char *reason)
{
	const char *rest = vd_starts(reason, path) ? reason + strlen(path) : "";

	if (vd_starts(rest, ": "))
		return vd_copy(rest + 2);
	if (*rest == ':' && isdigit((unsigned char)rest[1]))
		return vd_format("line %s", rest + 1);
	return vd_copy(reason);
}

static struct vd_input *add_input(struct vd_evidence *evidence, const char *path, const char *kind)
{
	struct vd_input *input = vd_push(&evidence->inputs);

	input->file = vd_copy(path);
	input->kind = vd_copy(kind);
	return input;
}

void vd_files_set_aside(struct vd_evidence *evidence, const char *path, const char *reason)
{
	struct vd_input *input = add_input(evidence, path, "unknown");

	input->unused = without_path(path, reason);
	input->unread = vd_bool(true);
}

void vd_files_pass_over(struct vd_evidence *evidence, const char *path, const char *reason)
{
	add_input(evidence, path, "unknown")->unused = without_path(path, reason);
}

static void name_near_ends(struct vd_evidence *evidence, size_t first_run, const char *host)
{
	for (size_t i = first_run; host && i < evidence->rdma_runs.count; i++) {
		vd_for_each(flow, &evidence->rdma_runs.at[i].flows) {
			if (flow->from.nic && !flow->from.node)
				flow->from.node = vd_copy(host);
			if (flow->to.nic && !flow->to.node)
				flow->to.node = vd_copy(host);
		}
	}
}

/* One command for each device is still one input. */
static bool continues_last_input(const struct vd_evidence *evidence, const struct vd_input *input)
{
	const struct vd_input *last =
		evidence->inputs.count ? &evidence->inputs.at[evidence->inputs.count - 1] : NULL;

	return last && input->line.known && !input->unused && !input->note && !last->unused &&
	       vd_same(last->file, input->file) && vd_same(last->kind, input->kind) &&
	       vd_same(last->machine, input->machine);
}

static void read_kind(struct vd_evidence *evidence, const struct vd_kind *kind,
		      const struct vd_text *text, const struct vd_origin *origin, bool is_part)
{
	vd_auto(vd_machine) struct vd_machine *facts = vd_new(struct vd_machine);
	struct vd_input input = { .file = vd_copy(text->name), .kind = vd_copy(kind->name) };
	struct vd_reading reading = { origin->marks, facts, evidence, &input, origin->job_hosts };
	size_t runs = evidence->rdma_runs.count;
	struct vd_error err = { 0 };

	reading.folder = origin->host ? NULL : origin->folder;
	if (is_part)
		input.line = vd_int(text->lines_before + 1);
	if (kind->read(text, &reading, &err)) {
		free(input.unused);
		input.unused = without_path(text->name, err.message);
	}
	if (!input.unused)
		input.machine = vd_copy(vd_files_place(evidence, facts, origin, input.kind));
	name_near_ends(evidence, runs, origin->host);
	if (continues_last_input(evidence, &input))
		vd_struct_clear(&vd_input_type, &input);
	else
		*vd_push(&evidence->inputs) = input;
}

static bool is_structured(const char *bytes)
{
	const char *start = vd_skip_space(bytes);

	return *start == '{' || vd_starts(start, "[{") || vd_starts(start, "<?xml");
}

/* Outputs are often joined with nothing between them, so every kind that is there is read. */
static bool read_kinds(struct vd_evidence *evidence, const struct vd_text *text,
		       const struct vd_origin *origin, bool is_part)
{
	bool known = false;

	for (size_t i = 0; vd_kind_families[i]; i++) {
		for (const struct vd_kind *kind = vd_kind_families[i]; kind->name; kind++) {
			if (!kind->recognise(text))
				continue;
			read_kind(evidence, kind, text, origin, is_part);
			known = true;
			if (is_structured(text->bytes))
				return true;
		}
	}
	return known;
}

static const char *find_result(const char *bytes)
{
	const char *json = *bytes == '{' ? bytes : strstr(bytes, "\n{\n");

	return json && vd_files_is_result(json) ? vd_skip_space(json) : NULL;
}

/* A saved result is kept from the kinds, since it quotes their tools' lines. */
static bool read_part(struct vd_evidence *evidence, const struct vd_text *text,
		      const struct vd_origin *origin, bool is_part)
{
	struct vd_text rest = *text;

	for (const char *json; (json = find_result(rest.bytes));) {
		size_t length = (size_t)(json - rest.bytes);
		vd_autofree char *above = vd_copy_n(rest.bytes, length);

		read_kinds(evidence,
			   &(struct vd_text){ rest.name, above, length, rest.lines_before }, origin,
			   is_part);
		vd_files_skip_to(&rest, json);
		vd_files_read_result(evidence, &rest, origin);
	}
	return read_kinds(evidence, &rest, origin, is_part) || rest.bytes != text->bytes;
}

static bool any_long_kind_recognises(const struct vd_text *text)
{
	for (size_t i = 0; vd_kind_families[i]; i++) {
		for (const struct vd_kind *kind = vd_kind_families[i]; kind->name; kind++) {
			if (!kind->brief && kind->recognise(text))
				return true;
		}
	}
	return false;
}

static char *why_unknown(const struct vd_text *text)
{
	static const struct {
		const char *sign, *reason;
	} signs[] = {
		{ "<graphs ", "NCCL's graph file, which holds rings and no topology; "
			      "NCCL_TOPO_DUMP_FILE writes that" },
		{ "version https://git-lfs", "a Git LFS pointer, and not the file itself" },
		{ "<!DOCTYPE html", "a web page; download the raw file" },
		{ "{\\rtf", "rich text; save it as plain text" },
		{ "command not found", "only the shell's message that a command was not found" },
	};
	const char *start = vd_skip_space(text->bytes);
	size_t length = strcspn(start, "\n");

	if (!*start)
		return vd_copy("it is empty");
	for (size_t i = 0; i < VD_COUNT(signs); i++) {
		if (strstr(start, signs[i].sign))
			return vd_copy(signs[i].reason);
	}
	if (*start == '{' && (start[1] == '"' || isspace((unsigned char)start[1])))
		return vd_copy("JSON, but not from vmdiag or a tool that it reads");
	if (length > SHOWN_BYTES)
		return vd_copy("not the output of a tool that vmdiag reads");
	return vd_format("not the output of a tool that vmdiag reads; it starts \"%.*s\"",
			 (int)length, start);
}

/* Commands whose output the user meant as evidence, unlike cd or ls. */
static bool asks_for_evidence(const char *command)
{
	static const char *const tools[] = { "lspci",  "nvidia-smi", "ibv_dev",	  "ibstat",
					     "ib_",    "ethtool",    "mlxconfig", "mlnx_qos",
					     "lstopo", "show_gids",  "mlxlink",	  "dumpxml" };

	for (size_t i = 0; i < VD_COUNT(tools); i++) {
		if (vd_has(command, tools[i]))
			return true;
	}
	return false;
}

static void read_parts(struct vd_evidence *evidence, const struct vd_text *text,
		       const struct vd_origin *origin)
{
	vd_autoparts struct vd_parts parts = { 0 };

	vd_parts_split(text, &parts);
	if (parts.count > MAX_PARTS) {
		vd_files_set_aside(evidence, text->name,
				   "more than 20000 outputs, which is the limit");
		return;
	}
	vd_for_each(part, &parts) {
		struct vd_text own = { text->name, part->bytes, strlen(part->bytes),
				       part->lines_before };
		struct vd_origin from = *origin;

		from.host = vd_or(part->host, origin->host);
		if (read_part(evidence, &own, &from, parts.count > 1) ||
		    !asks_for_evidence(part->command) || vd_has(part->bytes, "NCCL_"))
			continue;

		struct vd_text output = vd_text_of(text->name, strchrnul(part->bytes, '\n'));
		struct vd_input *input = add_input(evidence, text->name, "unknown");

		input->line = vd_int(part->lines_before + 1);
		input->unused = *vd_skip_space(output.bytes) ?
					why_unknown(&output) :
					vd_copy("the command printed nothing");
	}
}

/* What is kept of a streamed log for the other readers: its last two pieces. */
struct tail {
	struct vd_text_stream *stream;
	struct vd_buffer older, newer;
	unsigned lines_before_older, lines_before_newer;
	size_t pieces;
};

static int feed_rest(struct vd_nccl_reader *reader, struct tail *tail, const char *path,
		     struct vd_error *err)
{
	for (int more = 1; more; tail->pieces++) {
		struct vd_buffer spare = tail->older;

		tail->older = tail->newer;
		tail->lines_before_older =
			tail->pieces ? tail->lines_before_newer : vd_nccl_reader_lines(reader);
		tail->newer = spare;
		tail->newer.size_bytes = 0;
		tail->lines_before_newer = vd_nccl_reader_lines(reader);
		more = vd_text_stream_read(tail->stream, &tail->newer, PIECE_BYTES, err);

		struct vd_text piece = { path, tail->newer.bytes, tail->newer.size_bytes,
					 tail->lines_before_newer };

		if (more < 0 || vd_nccl_reader_feed(reader, &piece, err))
			return -1;
	}
	return 0;
}

/*
 * NCCL's reader takes the whole file, since the ranks of a job are one whatever their labels, and
 * the shell's settings last from command to command. With `rest`, it takes that too.
 */
static int read_jobs(struct vd_evidence *evidence, const struct vd_text *text, struct tail *rest,
		     const struct vd_origin *origin, struct vd_error *err)
{
	vd_auto(vd_nccl_reader) struct vd_nccl_reader *reader = vd_nccl_reader_new(origin->path);
	vd_autojobs struct vd_nccl_jobs jobs = { 0 };

	if (vd_nccl_reader_feed(reader, text, err) ||
	    (rest && feed_rest(reader, rest, origin->path, err)))
		return -1;
	vd_nccl_reader_finish(reader, &jobs);
	if (jobs.count) {
		struct vd_reading reading = { .marks = origin->marks,
					      .evidence = evidence,
					      .input = add_input(evidence, origin->path, NULL),
					      .job_hosts = origin->job_hosts };

		vd_nccl_take_jobs(&jobs, &reading);
	}
	return 0;
}

/* NCCL's own lines are left empty, which keeps the numbers of the others. */
static void add_other_lines(struct vd_buffer *others, const char *bytes, size_t size_bytes)
{
	static const char mark[] = " NCCL INFO ";

	for (const char *end = bytes + size_bytes; bytes < end;) {
		size_t length = (size_t)(strchrnul(bytes, '\n') - bytes);

		if (!memmem(bytes, length, mark, strlen(mark)))
			vd_buffer_add(others, bytes, length);
		vd_buffer_add(others, "\n", bytes + length < end);
		bytes += length + 1;
	}
}

static void read_others(struct vd_evidence *evidence, struct vd_buffer *others,
			unsigned lines_before, const struct vd_origin *origin)
{
	struct vd_text text = { origin->path, others->bytes, others->size_bytes, lines_before };

	if (text.size_bytes)
		read_parts(evidence, &text, origin);
	others->size_bytes = 0;
}

static void tail_clear(struct tail *tail)
{
	vd_buffer_clear(&tail->older);
	vd_buffer_clear(&tail->newer);
}

/* People run the other tools before the job or after it, so only the middle is NCCL's alone. */
static int read_long_log(struct vd_evidence *evidence, const struct vd_text *head,
			 struct vd_text_stream *stream, const struct vd_origin *origin,
			 struct vd_error *err)
{
	__attribute__((cleanup(tail_clear))) struct tail tail = { stream };
	vd_autobuffer struct vd_buffer others = { 0 };
	size_t position = evidence->inputs.count;

	if (read_jobs(evidence, head, &tail, origin, err))
		return -1;

	bool has_gap = tail.pieces > 2;
	bool has_job = evidence->inputs.count > position;

	add_other_lines(&others, head->bytes, head->size_bytes);
	if (has_gap)
		read_others(evidence, &others, 0, origin);
	add_other_lines(&others, vd_or(tail.older.bytes, ""), tail.older.size_bytes);
	add_other_lines(&others, vd_or(tail.newer.bytes, ""), tail.newer.size_bytes);
	read_others(evidence, &others, has_gap ? tail.lines_before_older : 0, origin);
	if (evidence->inputs.count == position)
		return vd_fail(err, VD_ERR_INPUT, "a long text with no line from NCCL");
	if (has_gap) {
		struct vd_input *input = &evidence->inputs.at[position];
		vd_autofree char *note = vd_format("%s%sit is long, so output %swas looked for "
						   "only in its first 8 MiB and its "
						   "last 1 MiB",
						   vd_or(input->note, ""), input->note ? "; " : "",
						   has_job ? "other than NCCL's " : "");

		vd_set(&input->note, note);
	}
	return 0;
}

static bool can_only_be_a_log(const struct vd_text *head)
{
	return !is_structured(head->bytes) &&
	       (vd_has(head->bytes, " NCCL INFO ") || !any_long_kind_recognises(head));
}

/* Whether the line at `start` is a shell prompt. The caller frees *line, which the prompt uses. */
static bool is_prompt(const char *start, char **line, struct vd_prompt *prompt)
{
	*line = vd_copy_n(start, VD_MIN(strcspn(start, "\n"), LONGEST_PROMPT_BYTES));
	return vd_prompt_scan(*line, prompt);
}

/* A dump can be tens of megabytes, too much to offer to every kind for a prompt at either end. */
static bool read_if_lspci(struct vd_evidence *evidence, const struct vd_text *text,
			  const struct vd_origin *origin)
{
	const char *start = text->bytes, *end = start + text->size_bytes;
	const char *last = text->size_bytes ? memrchr(start, '\n', text->size_bytes - 1) : NULL;
	vd_autofree char *first_line = NULL, *last_line = NULL;
	struct vd_origin from = *origin;
	struct vd_prompt above, below;

	if (last && is_prompt(last + 1, &last_line, &below) && !*vd_skip_space(below.command))
		end = last + 1;
	if (last && is_prompt(start, &first_line, &above) &&
	    (vd_starts(above.command, "lspci") || vd_starts(above.command, "sudo lspci"))) {
		start = strchr(start, '\n') + 1;
		if (*above.host && !vd_same(above.host, "localhost"))
			from.host = above.host;
	}

	vd_autofree char *shorter = *end ? vd_copy_n(start, (size_t)(end - start)) : NULL;
	struct vd_text dump = { text->name, vd_or(shorter, start), (size_t)(end - start),
				text->lines_before + (start != text->bytes) };

	if (!vd_lspci_is_all(&dump))
		return false;
	read_kind(evidence, &vd_pci_kinds[0], &dump, &from, false);
	return true;
}

static void read_trace(struct vd_evidence *evidence, const struct vd_text *head,
		       struct vd_text_stream *rest)
{
	struct vd_reading reading = { .evidence = evidence,
				      .input = add_input(evidence, head->name, VD_TRACE_KIND) };
	struct vd_error err = { 0 };

	if (vd_nccl_take_trace(head, rest, &reading, &err))
		reading.input->unused = without_path(head->name, err.message);
}

static int read_stream(struct vd_evidence *evidence, struct vd_text_stream *stream,
		       const struct vd_origin *origin, struct vd_error *err)
{
	vd_autobuffer struct vd_buffer bytes = { 0 };
	int more = vd_text_stream_read(stream, &bytes, WHOLE_BYTES, err);
	struct vd_text text = { origin->path, bytes.bytes, bytes.size_bytes, 0 };
	size_t inputs = evidence->inputs.count;

	if (more >= 0 && vd_trace_recognise(&text)) {
		read_trace(evidence, &text, more ? stream : NULL);
		return 0;
	}
	if (more > 0 && can_only_be_a_log(&text))
		return read_long_log(evidence, &text, stream, origin, err);
	if (more > 0)
		more = vd_text_stream_read(stream, &bytes, VD_TEXT_MAX_BYTES, err);
	if (more > 0)
		return vd_fail(err, VD_ERR_INPUT, "more text than the limit of %zu MiB",
			       VD_TEXT_MAX_BYTES >> 20);
	if (more < 0)
		return -1;
	text = (struct vd_text){ origin->path, bytes.bytes, bytes.size_bytes, 0 };
	while (vd_files_is_result(text.bytes))
		vd_files_read_result(evidence, &text, origin);
	if (read_if_lspci(evidence, &text, origin))
		return 0;
	if (!vd_nccl_is_tests_json(&text) && read_jobs(evidence, &text, NULL, origin, err))
		return -1;
	read_parts(evidence, &text, origin);
	if (evidence->inputs.count == inputs)
		add_input(evidence, origin->path, "unknown")->unused = why_unknown(&text);
	return 0;
}

void vd_files_read_text(struct vd_evidence *evidence, struct vd_source *source,
			const struct vd_origin *origin)
{
	vd_auto(vd_text_stream) struct vd_text_stream *stream = vd_text_stream_new(source);
	struct vd_error err = { 0 };

	if (!read_stream(evidence, stream, origin, &err))
		return;
	if (err.kind == VD_ERR_NOT_TEXT)
		vd_files_pass_over(evidence, origin->path, err.message);
	else
		vd_files_set_aside(evidence, origin->path, err.message);
}
