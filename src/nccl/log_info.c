/* `NCCL INFO` messages on the job as a whole: version, size, settings, binding and algorithm. */
#include "nccl/log_reader.h"

#include <ctype.h>

/* NCCL has about 200 settings. */
#define MAX_SETTINGS 512
#define MAX_VALUE_BYTES 1024
#define MAX_CHOICES 64
#define MAX_CPUS 65536

void vd_log_read_version(struct vd_nccl_reader *reader, const char *text)
{
	vd_autofree char *version = vd_log_word(text, "NCCL version ", "+");
	vd_autostrings struct vd_strings parts = { 0 };
	uint64_t code = 0;

	if (reader->job.version || !version)
		return;
	vd_strings_split(&parts, version, ".");
	vd_for_each(part, &parts) {
		uint64_t number;

		if (parts.count != 3 || !vd_parse_u64(*part, &number) || number > 99)
			return;
		code = code * 100 + number;
	}
	reader->job.version = vd_steal(&version);
	reader->job.version_code = (unsigned)code;
}

void vd_log_unset(struct vd_settings *settings, const char *name)
{
	struct vd_setting *setting = vd_list_find(&vd_setting_type, settings, name);

	if (!setting)
		return;
	vd_struct_clear(&vd_setting_type, setting);
	vd_remove(settings, (size_t)(setting - settings->at));
}

void vd_log_set(struct vd_nccl_reader *reader, struct vd_settings *settings, const char *name,
		const char *value, const char *text)
{
	const char *before = vd_settings_get(settings, name);

	if (vd_same(before, value) || vd_names_a_version(name))
		return;
	/* Any rule may turn on a setting, so a job without one of them cannot be judged. */
	if (!before && settings->count >= MAX_SETTINGS) {
		reader->limit_passed = "more than 512 settings in one run";
		return;
	}
	if (strlen(value) > MAX_VALUE_BYTES) {
		vd_log_cut(reader, "the value of %.80s is over %d bytes long", name,
			   MAX_VALUE_BYTES);
		vd_log_unset(settings, name);
		return;
	}

	vd_autofree char *source = vd_log_cite(reader, text);

	vd_settings_set(settings, name, value, source);
}

/* "NCCL_X set by environment to 1." Numbers end in a full stop, and other values do not. */
static void read_setting(struct vd_nccl_reader *reader, const struct vd_log_record *record)
{
	const char *message = record->message;
	size_t length = strcspn(message, " ");
	const char *rest = message + length;

	if (record->torn ||
	    (!vd_starts(rest, " set by environment to ") && !vd_starts(rest, " set to ")))
		return;

	vd_autofree char *name = vd_copy_n(message, length);
	vd_autofree char *copy = vd_copy(vd_after(rest, " to "));
	char *value = vd_trim(copy);
	size_t digits = strspn(value, "-0123456789");

	if (digits && vd_same(value + digits, "."))
		value[digits] = '\0';
	vd_log_set(reader, &reader->job.settings, name, value, message);
}

static void raise_to(struct vd_int *fact, long value)
{
	if (value > 0 && (!fact->known || value > fact->value))
		*fact = vd_int(value);
}

/* "comm 0x55 rank 1 nranks 16 cudaDev 1 busId 1c000 ...", and the like with nRanks and nNodes. */
static void read_communicator(struct vd_nccl_reader *reader, const struct vd_log_record *record)
{
	struct vd_nccl_job *job = &reader->job;
	const char *message = record->message;
	const char *busid = vd_after(message, " busId ");
	long number;

	if (vd_has(message, " localRanks ") && vd_log_number(message, " nNodes ", &number)) {
		raise_to(&job->nodes, number);
		if (vd_log_number(message, " nRanks ", &number))
			raise_to(&job->ranks, number);
		if (vd_log_number(message, " MNNVL ", &number))
			job->mnnvl = vd_bool(job->mnnvl.value || number);
	}
	if (!busid || !(vd_has(busid, " - Init ") || vd_has(busid, " - Destroy ")))
		return;
	if (vd_log_number(message, " nranks ", &number))
		raise_to(&job->ranks, number);
	vd_log_add_once(reader, &record->host->logged_gpus, strtol(busid, NULL, 16));
	if (vd_has(busid, " - Init "))
		vd_log_cite_once(reader, &record->host->started_line, message);
	if (!job->comm_id)
		job->comm_id = vd_log_word(busid, " commId ", "");
}

/* "MNNVL busId 0x801000 fabric UUID 1a.2b cliqueId 0x7ffe state 3 healthMask 0xaa". */
static void read_fabric(struct vd_nccl_reader *reader, const struct vd_log_record *record)
{
	vd_autofree char *uuid = vd_log_word(record->message, " UUID ", "");
	vd_autofree char *clique = vd_log_word(record->message, " cliqueId ", "");

	/* A node with NVSwitches of its own has the UUID 0. */
	if (record->host->fabric_uuid || !uuid || vd_same(uuid, "0.0") || !clique || record->torn)
		return;
	record->host->fabric_uuid = vd_format("%s.%s", uuid, clique);
	record->host->fabric_line = vd_log_cite(reader, record->message);
}

static unsigned count_mask(const char *at)
{
	unsigned cpus = 0;

	for (; isxdigit((unsigned char)*at) || *at == ','; at++) {
		char digit[] = { *at, '\0' };

		cpus += (unsigned)__builtin_popcountl(strtoul(digit, NULL, 16));
	}
	return cpus;
}

static unsigned count_list(const char *at)
{
	unsigned long cpus = 0;

	while (isdigit((unsigned char)*at)) {
		char *end;
		unsigned long first = strtoul(at, &end, 10);
		unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

		if (last >= first && last < MAX_CPUS)
			cpus += last - first + 1;
		at = end + (*end == ',');
	}
	return (unsigned)VD_MIN(cpus, MAX_CPUS);
}

/* 2.27 changed from a hex mask to a list of ranges. A mask has eight digits after each comma. */
static struct vd_int count_cpus(const struct vd_nccl_job *job, const char *at)
{
	const char *comma = strchr(at, ',');
	bool digits_only = !at[strspn(at, "0123456789 ")];

	if (strchr(at, '-') || (comma && strspn(comma + 1, "0123456789abcdef") != 8))
		return vd_int(count_list(at));
	if (!digits_only || *at == '0')
		return vd_int(vd_same(at, "0") ? 1 : count_mask(at));
	if (!job->version_code)
		return (struct vd_int){ 0 };
	return vd_int(job->version_code >= VD_NCCL_VERSION(2, 27) ? count_list(at) :
								    count_mask(at));
}

static void read_binding(struct vd_nccl_reader *reader, const struct vd_log_record *record)
{
	const char *message = record->message;
	const char *near = vd_after(message, "(GPU affinity = ");
	const char *allowed = vd_after(message, "; CPU affinity = ");
	const char *set = vd_after(message, near ? " is " : " to ");
	long gpu;

	if (record->torn || !set || !vd_log_number(message, " for GPU ", &gpu))
		return;
	vd_for_each(binding, &record->host->bindings) {
		if (binding->gpu == gpu)
			return;
	}

	struct vd_int cpus = near ? vd_int(count_list(set)) : count_cpus(&reader->job, set);

	if (!cpus.known)
		return;
	if (record->host->bindings.count == VD_LOG_MAX_DEVICES) {
		vd_log_cut(reader, "a host has more than %d GPUs", VD_LOG_MAX_DEVICES);
		return;
	}
	*vd_push(&record->host->bindings) = (struct vd_nccl_binding){
		.gpu = (unsigned)gpu,
		.cpus = (unsigned)cpus.value,
		.near_cpus = near ? vd_int(count_list(near)) : (struct vd_int){ 0 },
		.allowed_cpus = allowed ? vd_int(count_list(allowed)) : (struct vd_int){ 0 },
		.line = vd_log_cite(reader, message),
	};
}

/* NCCL prints a number, or the name in capitals. Gives the spelling of NCCL_ALGO and NCCL_PROTO. */
static char *spelling(const char *text, const char *label, const char *const *names)
{
	vd_autofree char *word = vd_log_word(text, label, "");
	uint64_t number = UINT64_MAX;

	vd_parse_u64(word, &number);
	for (size_t i = 0; word && names[i]; i++) {
		if (i == number || strcasecmp(word, names[i]) == 0)
			return vd_copy(names[i]);
	}
	return vd_steal(&word);
}

/* "AllReduce: 4194304 Bytes -> Algo RING proto SIMPLE ...", from `size` on. */
static void read_choice(struct vd_nccl_reader *reader, const char *size)
{
	static const char *const algorithms[] = {
		"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", NULL
	};
	static const char *const protocols[] = { "LL", "LL128", "Simple", NULL };
	struct vd_nccl_job *job = &reader->job;
	char *end;
	uint64_t size_bytes = strtoull(size, &end, 10);

	if (!vd_starts(end, " Bytes -> Algo ") || !vd_has(vd_after(end, " proto "), " "))
		return;
	vd_for_each(choice, &job->choices) {
		if (choice->size_bytes == size_bytes)
			return;
	}
	/* The largest size is the one that is judged, so it takes the last place. */
	if (job->choices.count == MAX_CHOICES) {
		if (size_bytes < vd_nccl_largest_choice(job)->size_bytes)
			return;
		vd_struct_clear(&vd_nccl_choice_type, &job->choices.at[--job->choices.count]);
	}
	*vd_push(&job->choices) = (struct vd_nccl_choice){
		.size_bytes = size_bytes,
		.algorithm = spelling(vd_has(end, "NVLS_TREE") ? " Algo NVLSTree" : end, " Algo ",
				      algorithms),
		.protocol = spelling(end, " proto ", protocols),
		.line = vd_log_cite(reader, size),
	};
}

void vd_log_read_info(struct vd_nccl_reader *reader, const struct vd_log_record *record)
{
	const char *message = record->message;
	const char *rest = strchrnul(message, ' ');

	/* Nearly all of a long log is one line for each collective call. */
	if (strncmp(rest, " opCount ", strlen(" opCount ")) == 0)
		return;
	/* And most of its start is on channels. */
	if (vd_starts(message, "Channel ") && vd_log_read_net(reader, record))
		return;
	record->host->rings_connected |= vd_starts(message, "Connected all rings");
	if (vd_starts(message, "NCCL_"))
		read_setting(reader, record);
	else if (vd_starts(message, "NCCL version "))
		vd_log_read_version(reader, message);
	else if (vd_starts(message, "comm 0x") || vd_starts(rest, " comm 0x"))
		read_communicator(reader, record);
	else if (vd_starts(message, "Setting affinity ") || vd_starts(rest, " Affinity for GPU "))
		read_binding(reader, record);
	else if (vd_starts(message, "MNNVL busId ") && vd_has(message, " fabric UUID "))
		read_fabric(reader, record);
	else if (vd_starts(message, "DMA-BUF is available"))
		vd_log_cite_once(reader, &record->host->dmabuf_line, message);
	else if (vd_has(rest, " Bytes -> Algo "))
		read_choice(reader, isdigit((unsigned char)*message) ? message : rest);
	else if (vd_starts(rest, " coll channels"))
		reader->job.coll_channels =
			VD_MAX(reader->job.coll_channels, (unsigned)strtoul(message, NULL, 10));
	else if (!vd_log_read_net(reader, record) && !vd_log_read_graph(reader, record))
		vd_log_read_event(reader, &(struct vd_log_message){ VD_LOG_INFO, message,
								    .process = record->process });
}
