#include "run/files.h"

#include "base/file.h"
#include "diag/result.h"

#include <fcntl.h>
#include <unistd.h>

static const struct vd_kind *const families[] = {
	vd_topo_kinds, vd_pci_kinds, vd_nccl_kinds, vd_net_kinds, vd_gpu_kinds,
};

static void mark(struct vd_machine *machine, struct vd_marks marks)
{
	if (marks.side)
		machine->side = marks.side;
	if (marks.role)
		machine->stated_role = marks.role;
}

static int read_result(struct vd_evidence *evidence, const struct vd_text *text,
		       struct vd_marks marks, struct vd_error *err)
{
	json_error_t why;
	vd_autojson *json = json_loadb(text->bytes, text->size_bytes, 0, &why);

	if (!json)
		return vd_fail(err, VD_ERR_INPUT, "%s:%d: %s", text->name, why.line, why.text);

	vd_auto(vd_evidence) struct vd_evidence *saved = vd_result_evidence(json, err);

	if (!saved)
		return vd_context(err, "%s", text->name);
	vd_for_each(machine, &saved->machines)
		mark(machine, marks);
	vd_struct_merge(&vd_evidence_type, evidence, saved);
	return 0;
}

static int read_kind(struct vd_evidence *evidence, const struct vd_kind *kind,
		     const struct vd_text *text, struct vd_marks marks, struct vd_input *input,
		     struct vd_error *err)
{
	vd_auto(vd_machine) struct vd_machine *facts = vd_new(struct vd_machine);
	struct vd_reading reading = { marks, facts, evidence, input };

	vd_set(&input->kind, kind->name);
	if (kind->read(text, &reading, err))
		return -1;
	if (!facts->name) {
		facts->name = vd_copy(marks.side ? vd_side_names[marks.side] : "machine");
		facts->unnamed = true;
	}
	mark(facts, marks);
	vd_set(&input->machine, facts->name);
	vd_struct_merge(&vd_machine_type, vd_machine_get(evidence, facts->name), facts);
	return 0;
}

static int read_text(struct vd_evidence *evidence, const struct vd_text *text,
		     struct vd_marks marks, struct vd_input *input, struct vd_error *err)
{
	if (*vd_skip_space(text->bytes) == '{' && vd_has(text->bytes, "\"vmdiag\"")) {
		vd_set(&input->kind, "vmdiag");
		return read_result(evidence, text, marks, err);
	}
	for (size_t i = 0; i < VD_COUNT(families); i++) {
		for (const struct vd_kind *kind = families[i]; kind->name; kind++) {
			if (kind->recognise(text))
				return read_kind(evidence, kind, text, marks, input, err);
		}
	}
	return vd_fail(err, VD_ERR_INPUT, "%s: not a kind of file that vmdiag reads", text->name);
}

int vd_files_read(struct vd_evidence *evidence, const char *path, struct vd_marks marks,
		  bool strict, struct vd_error *err)
{
	vd_autoclose int fd = vd_same(path, "-") ? dup(0) : open(path, O_RDONLY | O_CLOEXEC);
	vd_autobuffer struct vd_buffer bytes = { 0 };

	if (fd < 0)
		return vd_fail(err, VD_ERR_INPUT, "%s: %m", path);
	if (vd_fd_read(fd, path, VD_TEXT_MAX_BYTES, &bytes, err))
		return -1;

	vd_autofree char *clean = vd_text_clean(path, bytes.bytes, bytes.size_bytes, err);
	struct vd_input input = { .file = vd_copy(path), .kind = vd_copy("unknown") };
	bool failed = !clean || read_text(evidence, &vd_text_of(path, clean), marks, &input, err);

	if (failed)
		vd_set(&input.unused, err->message);
	*vd_push(&evidence->inputs) = input;
	return failed && strict ? -1 : 0;
}

int vd_files_read_all(struct vd_evidence *evidence, const struct vd_strings *paths,
		      struct vd_marks marks, bool strict, struct vd_error *err)
{
	vd_for_each(path, paths) {
		if (vd_files_read(evidence, *path, marks, strict, err))
			return -1;
	}
	return 0;
}
