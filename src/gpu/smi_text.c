/*
 * nvidia-smi -q and nvlink -s. A value is known by its key and the last heading above it, not by
 * its depth, since pasting often loses the indentation.
 */
#include "gpu/smi.h"

#include "base/busid.h"
#include "gpu/smi_values.h"

#include <stdio.h>

#define LOST_GPU "Unable to determine the device handle for GPU"

struct reader {
	struct vd_gpu_facts *facts;
	struct vd_smi_block block;
	char *section;
	bool in_volatile_ecc;
	bool in_mig_device; /* whose memory and errors are not the GPU's */
};

/* "GPU 00000000:18:00.0" and nothing else. */
static char *gpu_heading(const char *line)
{
	return vd_starts(line, "GPU ") ? vd_busid_normal(vd_skip_space(line + strlen("GPU "))) :
					 NULL;
}

bool vd_smi_recognise(const struct vd_text *text)
{
	if (vd_has(text->bytes, "=NVSMI LOG=") || vd_has(text->bytes, LOST_GPU))
		return true;

	vd_autolines struct vd_lines lines = vd_lines_of(text);

	while (vd_lines_next(&lines)) {
		vd_autofree char *busid = gpu_heading(vd_trim(lines.line));

		if (busid)
			return true;
	}
	return false;
}

/* "... for GPU0000:43:00.0: Unknown Error", or from driver 550 "GPU2: 0000:43:00.0: ...". */
static void read_lost(struct reader *reader, const char *rest)
{
	struct vd_busid id;
	const char *why = vd_busid_scan(vd_skip_space(rest), &id);

	if (!why && vd_has(rest, ": "))
		why = vd_busid_scan(vd_after(rest, ": "), &id);
	if (why && reader->facts->gpus.count <= VD_GPU_MAX_COUNT)
		vd_set(&vd_gpu_get(reader->facts, vd_busid_text(id).text)->unreachable,
		       vd_starts(why, ": ") ? why + 2 : "no device handle");
}

static void read_heading(struct reader *reader, const char *heading)
{
	vd_set(&reader->section, heading);
	if (vd_starts(heading, "MIG Device"))
		reader->in_mig_device = true;
	else if (vd_same(heading, "Driver Model") || vd_same(heading, "ECC Mode"))
		reader->in_mig_device = false;
	if (!vd_same(heading, "Single Bit") && !vd_same(heading, "Double Bit"))
		reader->in_volatile_ecc = vd_same(heading, "Volatile");
}

static void read_line(struct reader *reader, char *line)
{
	char *busid = gpu_heading(line), *colon = strchr(line, ':');

	if (busid) {
		vd_smi_commit(&reader->block, reader->facts);
		reader->block.gpu.busid = busid;
		reader->in_mig_device = false;
		read_heading(reader, "");
	} else if (vd_has(line, LOST_GPU)) {
		read_lost(reader, vd_after(line, LOST_GPU));
	} else if (!colon) {
		if (*line)
			read_heading(reader, line);
	} else {
		*colon = '\0';

		const char *key = vd_trim(line), *value = vd_trim(colon + 1);

		vd_smi_set_machine(reader->facts, key, value);
		if (reader->in_mig_device || !reader->block.gpu.busid)
			return;
		if (reader->in_volatile_ecc)
			vd_smi_set_ecc(&reader->block, reader->section, key, value);
		vd_smi_set(&reader->block, VD_SMI_TEXT, reader->section, key, value);
	}
}

int vd_smi_read(const struct vd_text *text, struct vd_gpu_facts *facts, struct vd_error *err)
{
	vd_autolines struct vd_lines lines = vd_lines_of(text);
	struct reader reader = { .facts = facts };

	while (vd_lines_next(&lines))
		read_line(&reader, vd_trim(lines.line));
	vd_smi_commit(&reader.block, facts);
	free(reader.section);
	return vd_smi_finish(text->name, facts, err);
}

/* What follows "Link 3:", or NULL. */
static const char *link_state(const char *line)
{
	int used = 0;

	sscanf(line, " Link %*3[0-9]:%n", &used);
	return used ? vd_skip_space(line + used) : NULL;
}

static bool is_status(const char *state)
{
	return vd_starts(state, "<inactive>") || (vd_ends(state, " GB/s") && !vd_has(state, ":"));
}

static bool says_all_inactive(const char *line)
{
	return strcasestr(line, "as all links are inactive") != NULL;
}

bool vd_smi_nvlink_recognise(const struct vd_text *text)
{
	if (!vd_has(text->bytes, "(UUID: GPU-"))
		return false;

	vd_autolines struct vd_lines lines = vd_lines_of(text);

	while (vd_lines_next(&lines)) {
		if (is_status(link_state(vd_trim(lines.line))) || says_all_inactive(lines.line))
			return true;
	}
	return false;
}

/* "GPU 3: Tesla V100-SXM2-32GB (UUID: GPU-...)" starts that GPU's links afresh. */
static struct vd_gpu_nvlinks *start_status(struct vd_gpu_facts *facts, const char *line)
{
	const char *name = vd_after(line, ": "), *uuid = vd_after(name, " (UUID: ");

	if (!uuid || facts->nvlink_status.count > VD_GPU_MAX_COUNT)
		return NULL;

	vd_autofree char *key = vd_copy_n(uuid, strcspn(uuid, ")"));
	struct vd_gpu_nvlink_status *status =
		vd_list_get(&vd_gpu_nvlink_status_type, &facts->nvlink_status, key);

	vd_struct_clear(&vd_gpu_nvlink_status_type, status);
	status->uuid = vd_steal(&key);
	status->name = vd_copy_n(name, (size_t)(uuid - name) - strlen(" (UUID: "));
	return &status->nvlinks;
}

/* A last GPU that lists fewer links than the first was cut off: a link that is down is listed. */
static void doubt_cut_status(struct vd_gpu_facts *facts)
{
	const struct vd_gpu_nvlink_status *first = facts->nvlink_status.at;
	struct vd_gpu_nvlink_status *last =
		&facts->nvlink_status.at[facts->nvlink_status.count - 1];
	bool all_inactive = last->nvlinks.active.known && !last->nvlinks.total.known;

	if (!all_inactive && last->nvlinks.total.value < first->nvlinks.total.value)
		last->nvlinks.active = (struct vd_int){ 0 };
}

int vd_smi_nvlink_read(const struct vd_text *text, struct vd_gpu_facts *facts, struct vd_error *err)
{
	vd_autolines struct vd_lines lines = vd_lines_of(text);
	struct vd_gpu_nvlinks *links = NULL;

	while (vd_lines_next(&lines)) {
		const char *line = vd_trim(lines.line), *state = link_state(line);

		if (vd_starts(line, "GPU ")) {
			links = start_status(facts, line);
		} else if (links && says_all_inactive(line)) {
			links->active = vd_int(0);
		} else if (links && is_status(state)) {
			double rate = strtod(state, NULL);
			bool up = *state != '<';

			links->total = vd_int(links->total.value + 1);
			links->active = vd_int(links->active.value + up);
			if (rate > 0 && rate < INT32_MAX)
				links->link_gbytes_s = vd_real(rate);
		}
	}
	if (!facts->nvlink_status.count)
		return vd_fail(err, VD_ERR_INPUT, "%s: no line such as \"GPU 0: NAME (UUID: ...)\"",
			       text->name);
	if (facts->nvlink_status.count > VD_GPU_MAX_COUNT)
		return vd_fail(err, VD_ERR_INPUT, "%s: more than the limit of %d GPUs", text->name,
			       VD_GPU_MAX_COUNT);
	doubt_cut_status(facts);
	return 0;
}
