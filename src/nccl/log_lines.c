/* Splits a job's output into NCCL's records and other lines, and tells whose each record is. */
#include "nccl/log_reader.h"

#include "base/prefix.h"
#include "base/units.h"

#include <ctype.h>
#include <stdio.h>

#define MAX_HOSTS 16384
#define MAX_PROCESSES 262144
#define MAX_JOBS 4096
/* NCCL cuts its own lines at 2 KiB. Whatever is far longer is someone else's output. */
#define MAX_MESSAGE_BYTES 4096
/* Room for a command that lists thousands of hosts. */
#define MAX_COMMAND_BYTES 65536
#define CITED_BYTES 220
#define MAX_NAME_BYTES 80
/* A host's name that was torn is seen no more often than this. */
#define STRAY_RECORDS 2

char *vd_log_cite(const struct vd_nccl_reader *reader, const char *text)
{
	char brief[CITED_BYTES + 1];
	size_t length = 0;

	for (text = vd_skip_space(text); *text && length < CITED_BYTES; text++) {
		if (!isspace((unsigned char)*text))
			brief[length++] = *text;
		else if (text[1] && !isspace((unsigned char)text[1]))
			brief[length++] = ' ';
	}
	/* Half an address would get past redaction. */
	while (*text && length > 0 && brief[length - 1] != ' ')
		length--;
	brief[length] = '\0';
	if (!reader->line_number)
		return vd_format("%s: %s%s", reader->file, brief, *text ? "..." : "");
	return vd_format("%s:%u: %s%s", reader->file, reader->line_number, brief,
			 *text ? "..." : "");
}

void vd_log_cite_once(const struct vd_nccl_reader *reader, char **slot, const char *text)
{
	if (!*slot)
		*slot = vd_log_cite(reader, text);
}

bool vd_log_number(const char *text, const char *label, long *value)
{
	const char *at = vd_after(text, label);

	if (!at || !isdigit((unsigned char)*(at = vd_skip_space(at))))
		return false;
	*value = strtol(at, NULL, 10);
	return *value <= INT32_MAX;
}

char *vd_log_word(const char *text, const char *label, const char *stops)
{
	const char *at = vd_after(text, label);

	if (!at)
		return NULL;
	at = vd_skip_space(at);

	size_t length = VD_MIN(strcspn(at, " \t"), strcspn(at, stops));

	return length && length <= MAX_NAME_BYTES ? vd_copy_n(at, length) : NULL;
}

void vd_log_add_once(struct vd_ints *list, int64_t value)
{
	vd_for_each(known, list) {
		if (*known == value)
			return;
	}
	if (list->count < VD_LOG_MAX_NETS)
		*vd_push(list) = value;
}

static void clear_state(struct vd_log_state *state)
{
	vd_map_clear(&state->host_positions);
	vd_map_clear(&state->process_positions);
	vd_map_clear(&state->event_positions);
	vd_for_each(host, &state->hosts)
		vd_nccl_graph_free(host->draft.graph);
	vd_for_each(process, &state->processes) {
		vd_strings_clear(&process->ports);
		vd_strings_clear(&process->nets);
		vd_struct_clear(&vd_nccl_rings_type, &process->rings);
	}
	free(state->hosts.at);
	free(state->processes.at);
	vd_buffer_clear(&state->row);
	*state = (struct vd_log_state){ 0 };
}

/* The longest proper suffix of name that is a known host, or NULL. */
static const char *known_suffix(const struct vd_log_state *state, const char *name)
{
	while (*name && *++name) {
		if (vd_map_get(&state->host_positions, name, NULL))
			return name;
	}
	return NULL;
}

static bool table_names_every_rank(const struct vd_log_state *state)
{
	return state->table_ranks > state->highest_table_rank;
}

static bool is_seldom_seen(const struct vd_log_host *notes)
{
	return !notes->table_ranks && notes->records <= STRAY_RECORDS;
}

static struct vd_short_text pid_text(int64_t pid)
{
	struct vd_short_text key;

	snprintf(key.text, sizeof(key.text), "%lld", (long long)pid);
	return key;
}

/* Drops the hosts that tearing made of a real one's name, by cutting it or adding to it. */
static void settle_hosts(struct vd_nccl_job *job, const struct vd_log_state *state)
{
	vd_automap struct vd_map real_pids = { 0 };
	size_t kept = 0;

	for (size_t i = 0; i < job->hosts.count; i++) {
		vd_for_each(pid, &job->hosts.at[i].pids) {
			if (!is_seldom_seen(&state->hosts.at[i]))
				vd_map_put(&real_pids, pid_text(*pid).text, i);
		}
	}
	for (size_t i = 0; i < job->hosts.count; i++) {
		struct vd_nccl_host *host = &job->hosts.at[i];
		const struct vd_log_host *notes = &state->hosts.at[i];

		vd_log_end_graph(host, &state->hosts.at[i].draft, false);
		host->ranks = VD_MAX(notes->table_ranks, (unsigned)host->logged_gpus.count);
		if (is_seldom_seen(notes) &&
		    (table_names_every_rank(state) ||
		     vd_map_get(&real_pids, pid_text(host->pids.at[0]).text, NULL)))
			vd_struct_clear(&vd_nccl_host_type, host);
		else
			job->hosts.at[kept++] = *host;
	}
	job->hosts.count = kept;
}

/* Releases before 2.20 do not print nNodes. Hosts count as nodes only if every rank is seen. */
static void settle_size(struct vd_nccl_job *job, const struct vd_log_state *state)
{
	int64_t seen = 0;
	int64_t hosts = 0;
	bool channels = false;

	vd_for_each(host, &job->hosts) {
		seen += host->ranks;
		hosts += host->ranks > 0;
		channels |= vd_nccl_channel_count(&host->channels) > 0;
	}
	if (state->table_ranks && !job->ranks.known && job->test->rows.count)
		job->ranks = vd_int(state->highest_table_rank + 1);
	if (!job->hosts.count && state->stated_nodes &&
	    state->stated_ranks >= state->stated_nodes) {
		job->nodes = vd_int(state->stated_nodes);
		job->ranks = vd_int(state->stated_ranks);
	}
	if (job->nodes.known || !job->ranks.known)
		return;
	if (job->ranks.value == 1)
		job->nodes = vd_int(1);
	else if (seen == job->ranks.value && (hosts > 1 || !channels))
		job->nodes = vd_int(hosts);
}

static bool has_output(const struct vd_nccl_job *job)
{
	bool bare_error = job->events.count == 1 && job->events.at->kind == VD_NCCL_PROGRAM_FAILED;

	return job->hosts.count || (job->events.count && !bare_error) || job->version ||
	       (job->test &&
		(job->test->rows.count || job->test->finished || job->test->wrong_lines.count));
}

static void close_job(struct vd_nccl_reader *reader)
{
	struct vd_nccl_job *job = &reader->job;

	job->file = vd_copy(reader->file);
	vd_for_each(setting, &reader->exported) {
		if (!vd_settings_get(&job->settings, setting->name))
			vd_settings_set(&job->settings, setting->name, setting->value,
					setting->source);
	}
	job->memlock_bytes = reader->memlock_bytes;
	job->memlock_line = vd_copy(reader->memlock_line);
	settle_hosts(job, &reader->state);
	settle_size(job, &reader->state);
	if (reader->done.count == MAX_JOBS)
		reader->limit_passed = "more than 4096 runs";
	*vd_push(&reader->done) = *job;
	*job = (struct vd_nccl_job){ 0 };
	clear_state(&reader->state);
}

void vd_log_next_job(struct vd_nccl_reader *reader)
{
	if (has_output(&reader->job))
		close_job(reader);
}

struct process_key {
	char text[MAX_NAME_BYTES + sizeof(long) * 2 + 2];
};

/* snprintf() here would take much of the time that a large log needs. */
static const char *process_key(struct process_key *key, const char *host, long pid)
{
	char *at = key->text;

	for (unsigned long rest = (unsigned long)pid; rest; rest >>= 4)
		*at++ = (char)('a' + (rest & 0xf));
	*at++ = ':';
	*(char *)mempcpy(at, host, strnlen(host, MAX_NAME_BYTES)) = '\0';
	return key->text;
}

static struct vd_log_process *find_process(const struct vd_log_state *state, const char *host,
					   long pid)
{
	struct process_key key;
	size_t position;

	if (vd_map_get(&state->process_positions, process_key(&key, host, pid), &position))
		return &state->processes.at[position];
	return NULL;
}

struct vd_log_process *vd_log_process(struct vd_nccl_reader *reader, const char *host, long pid)
{
	struct vd_log_state *state = &reader->state;
	struct vd_log_process *process = find_process(state, host, pid);
	size_t position = state->hosts.count;
	struct process_key key;

	if (process)
		return process;
	if (state->processes.count == MAX_PROCESSES || position == MAX_HOSTS) {
		reader->limit_passed = "more than 16384 hosts or 262144 processes in one run";
		return NULL;
	}
	if (!vd_map_get(&state->host_positions, host, &position)) {
		vd_map_put(&state->host_positions, host, position);
		vd_push(&reader->job.hosts)->name = vd_copy(host);
		vd_push(&state->hosts);
	}
	vd_log_add_once(&reader->job.hosts.at[position].pids, pid);
	vd_map_put(&state->process_positions, process_key(&key, host, pid), state->processes.count);
	process = vd_push(&state->processes);
	process->host = position;
	return process;
}

/* "HOST:PID:TID [GPU] " and, in a warning, the place in NCCL's source. */
struct header {
	char *start; /* of the host's name, or of the level if there is no header */
	char *message;
	size_t name_bytes;
	long pid, thread;
	bool warning;
};

static char *number_before(const char *limit, char *end, long *value)
{
	char *at = end;

	while (at > limit && isdigit((unsigned char)at[-1]) && end - at < 10)
		at--;
	if (at == end || at == limit || at[-1] != ':')
		return NULL;
	*value = 0;
	for (const char *digit = at; digit < end; digit++)
		*value = *value * 10 + (*digit - '0');
	return at - 1;
}

static void scan_identity(char *limit, char *level, struct header *header)
{
	size_t reach = VD_MIN((size_t)(level - limit), (size_t)CITED_BYTES);
	char *at = memrchr(level - reach, '[', reach);

	if (!at || at == limit || at[-1] != ' ')
		return;
	at = number_before(limit, at - 1, &header->thread);
	at = at ? number_before(limit, at, &header->pid) : NULL;
	if (!at)
		return;

	char *name = at;

	/* People mask names as <host> or ***. */
	while (name > limit && at - name < MAX_NAME_BYTES &&
	       (isalnum((unsigned char)name[-1]) || strchr("-_.*", name[-1]) ||
		(at[-1] == '>' && strchr("<>", name[-1]))))
		name--;
	header->start = name;
	header->name_bytes = (size_t)(at - name);
}

static bool find_header(char *text, struct header *header)
{
	for (char *level = text; (level = strstr(level, "NCCL ")); level += strlen("NCCL ")) {
		bool warning = strncmp(level + 5, "WARN", 4) == 0;

		if (!warning && strncmp(level + 5, "INFO", 4) != 0)
			continue;

		char *message = level + strlen("NCCL INFO");

		*header = (struct header){ .start = level,
					   .message = message + (*message == ' '),
					   .warning = warning };
		scan_identity(text, level, header);
		return true;
	}
	return false;
}

/*
 * Processes that share a file tear each other's lines in mid-word, so the name may have the end of
 * other text in front. Moves the header's start past that.
 */
static struct vd_log_process *whose(struct vd_nccl_reader *reader, struct header *header,
				    bool after_text)
{
	char name[MAX_NAME_BYTES + 1];
	struct vd_log_process *process;

	*(char *)mempcpy(name, header->start, header->name_bytes) = '\0';
	process = find_process(&reader->state, name, header->pid);
	if (process)
		return process;

	bool known = vd_map_get(&reader->state.host_positions, name, NULL);
	const char *host = known ? NULL : known_suffix(&reader->state, name);

	if (host && (after_text || find_process(&reader->state, host, header->pid))) {
		header->start += host - name;
		return vd_log_process(reader, host, header->pid);
	}
	if (!known && after_text)
		return NULL;
	/* The table named every process of its run, so this one belongs to the next. */
	if (!after_text && reader->state.ended && table_names_every_rank(&reader->state))
		vd_log_next_job(reader);
	return vd_log_process(reader, name, header->pid);
}

static const char *skip_labels(const char *line)
{
	const char *name;
	size_t name_bytes;

	/* A quotation in Markdown. */
	line += *line != '>' ? 0 : 1 + (line[1] == ' ');
	line = vd_skip_stamp(vd_skip_rank_label(vd_skip_stamp(line)));

	const char *rest = vd_skip_host_label(line, &name, &name_bytes);

	return vd_starts(line, "libibverbs:") ? line : vd_skip_rank_label(vd_skip_stamp(rest));
}

static void read_other_line(struct vd_nccl_reader *reader, const char *line)
{
	if (strnlen(line, MAX_COMMAND_BYTES) == MAX_COMMAND_BYTES)
		return;

	const char *text = skip_labels(line);

	if (vd_log_read_shell(reader, text) || vd_log_read_table(reader, text))
		return;
	if (vd_starts(vd_skip_space(text), "NCCL version "))
		vd_log_read_version(reader, text);
	else
		vd_log_read_event(reader, NULL, text, false);
}

static void read_record(struct vd_nccl_reader *reader, const struct header *header,
			struct vd_log_process *process, bool torn)
{
	struct vd_log_state *state = &reader->state;

	if (strnlen(header->message, MAX_MESSAGE_BYTES) == MAX_MESSAGE_BYTES)
		header->message[MAX_MESSAGE_BYTES - 1] = '\0';
	if (header->warning || !process) {
		vd_log_read_event(reader, process ? reader->job.hosts.at[process->host].name : NULL,
				  header->message, header->warning);
		if (process)
			state->hosts.at[process->host].records += STRAY_RECORDS + 1;
		return;
	}

	struct vd_log_record record = { .host = &reader->job.hosts.at[process->host],
					.notes = &state->hosts.at[process->host],
					.process = process,
					.thread = header->thread,
					.message = header->message,
					.torn = torn };

	record.notes->records++;
	reader->job.has_log = true;
	vd_log_read_info(reader, &record);
}

/* People who post a log often cut the headers off. */
static struct vd_log_process *nameless_process(struct vd_nccl_reader *reader)
{
	static const char name[] = "unnamed-host";

	if (reader->job.hosts.count && !find_process(&reader->state, name, 0))
		return NULL;
	return vd_log_process(reader, name, 0);
}

static void read_line(struct vd_nccl_reader *reader, char *line)
{
	struct header header;
	struct header next;

	if (!find_header(line, &header)) {
		read_other_line(reader, line);
		return;
	}

	struct vd_log_process *process = header.name_bytes ? whose(reader, &header, false) :
					 header.warning	   ? NULL :
							     nameless_process(reader);

	/* Only a row is left open for NCCL to write into. Other lines would move the processes. */
	if (header.start > line && reader->job.test) {
		*header.start = '\0';

		const char *before = vd_skip_space(skip_labels(line));

		if (isdigit((unsigned char)*before))
			vd_log_read_table(reader, before);
	}
	while (find_header(header.message, &next)) {
		/* Finding the next owner may move the processes. */
		size_t position =
			process ? (size_t)(process - reader->state.processes.at) : SIZE_MAX;
		struct vd_log_process *following =
			next.name_bytes ? whose(reader, &next, true) : NULL;

		*next.start = '\0';
		read_record(reader, &header, process ? &reader->state.processes.at[position] : NULL,
			    true);
		header = next;
		process = following;
	}
	read_record(reader, &header, process, reader->line_unfinished);
}

struct vd_nccl_reader *vd_nccl_reader_new(const char *file_name)
{
	struct vd_nccl_reader *reader = vd_new(struct vd_nccl_reader);

	reader->file = vd_copy(file_name);
	return reader;
}

int vd_nccl_reader_feed(struct vd_nccl_reader *reader, const struct vd_text *piece,
			struct vd_error *err)
{
	vd_autolines struct vd_lines lines = vd_lines_of(piece);

	while (vd_lines_next(&lines)) {
		reader->line_number = lines.number;
		reader->line_unfinished = lines.unfinished;
		read_line(reader, lines.line);
		if (reader->limit_passed)
			return vd_fail(err, VD_ERR_INPUT, "%s:%u: %s, which is the limit",
				       reader->file, lines.number, reader->limit_passed);
	}
	return 0;
}

unsigned vd_nccl_reader_lines(const struct vd_nccl_reader *reader)
{
	return reader->line_number;
}

void vd_nccl_reader_finish(struct vd_nccl_reader *reader, struct vd_nccl_jobs *jobs)
{
	bool only_shell =
		reader->exported.count || reader->job.settings.count || reader->memlock_bytes.known;

	if (has_output(&reader->job) || (only_shell && !reader->done.count))
		close_job(reader);
	vd_for_each(job, &reader->done) {
		/* A limit shown after the run is still the one that it ran under. */
		if (!job->memlock_bytes.known) {
			job->memlock_bytes = reader->memlock_bytes;
			job->memlock_line = vd_copy(reader->memlock_line);
		}
		vd_nccl_jobs_add(jobs, job);
	}
	vd_nccl_jobs_clear(&reader->done);
}

void vd_nccl_reader_free(struct vd_nccl_reader *reader)
{
	if (!reader)
		return;
	clear_state(&reader->state);
	vd_struct_clear(&vd_nccl_job_type, &reader->job);
	vd_nccl_jobs_clear(&reader->done);
	vd_settings_clear(&reader->exported);
	free(reader->memlock_line);
	free(reader->file);
	free(reader);
}

int vd_nccl_read(const struct vd_text *text, struct vd_nccl_jobs *jobs, struct vd_error *err)
{
	vd_auto(vd_nccl_reader) struct vd_nccl_reader *reader = vd_nccl_reader_new(text->name);

	if (vd_nccl_reader_feed(reader, text, err))
		return -1;
	vd_nccl_reader_finish(reader, jobs);
	return 0;
}
