#include "run/files_machines.h"

#include "run/files.h"

#include <ctype.h>

/* Shorter host names turn up in file names by chance. */
#define SHORTEST_HINT 4

static const char *stand_in(enum vd_side side)
{
	return side ? vd_side_names[side] : "machine";
}

static bool is_identity(const char *key)
{
	return vd_ends(key, "guid") || vd_same(key, "uuid") || vd_same(key, "serial") ||
	       vd_same(key, "mac");
}

static bool differ(const struct vd_type *type, const void *a, const void *b, bool in_values);

static bool lists_differ(const struct vd_type *type, const struct vd_array *a, const void *b,
			 bool in_values)
{
	for (size_t i = 0; type->key && i < a->count; i++) {
		const void *element = (const char *)a->at + i * type->size_bytes;
		const void *other = vd_list_find(type, b, *vd_struct_key(type, element));

		if (other && differ(type, element, other, in_values))
			return true;
	}
	return false;
}

static bool members_differ(const struct vd_field *field, const void *a, const void *b,
			   bool in_values)
{
	const void *const *a_pointer = a;
	const void *const *b_pointer = b;
	const struct vd_int *a_int = a;
	const struct vd_int *b_int = b;
	const struct vd_bool *a_bool = a;
	const struct vd_bool *b_bool = b;

	switch (field->kind) {
	case VD_KIND_STRING:
		return is_identity(field->key) && *a_pointer && *b_pointer &&
		       !vd_same(*a_pointer, *b_pointer);
	case VD_KIND_MAYBE_INT:
		return in_values && a_int->known && b_int->known && a_int->value != b_int->value;
	case VD_KIND_MAYBE_BOOL:
		return in_values && a_bool->known && b_bool->known &&
		       a_bool->value != b_bool->value;
	case VD_KIND_STRUCT:
		return differ(field->type, a, b, in_values);
	case VD_KIND_POINTER:
		return *a_pointer && *b_pointer &&
		       differ(field->type, *a_pointer, *b_pointer, in_values);
	case VD_KIND_LIST:
	case VD_KIND_KEYED:
		return lists_differ(field->type, a, b, in_values);
	default:
		return false;
	}
}

/* Whether both know one device's identity, or with `in_values` any figure of it, differently. */
static bool differ(const struct vd_type *type, const void *a, const void *b, bool in_values)
{
	for (const struct vd_field *field = type->fields; field->key; field++) {
		if (members_differ(field, (const char *)a + field->offset,
				   (const char *)b + field->offset, in_values))
			return true;
	}
	return false;
}

static bool was_given(const struct vd_evidence *evidence, const char *machine, const char *kind)
{
	vd_for_each(input, &evidence->inputs) {
		if (vd_same(input->machine, machine) && vd_same(input->kind, kind))
			return true;
	}
	return false;
}

/*
 * Merging keeps the first of two values, so it would hide a second machine's faults. Two files of
 * one kind that name no machine and disagree on anything are taken for two machines.
 */
static bool is_another(const struct vd_evidence *evidence, const struct vd_machine *machine,
		       const struct vd_machine *facts, const char *kind)
{
	if (machine->side && facts->side && machine->side != facts->side)
		return true;
	if (facts->unnamed && machine->node && facts->pci && facts->pci->functions.count)
		return true;
	return differ(&vd_machine_type, facts, machine,
		      facts->unnamed && was_given(evidence, machine->name, kind));
}

static bool path_names(const char *path, const char *name)
{
	size_t length = name ? strlen(name) : 0;

	for (const char *at = path; length >= SHORTEST_HINT && (at = strstr(at, name)); at++) {
		if ((at == path || !isalnum((unsigned char)at[-1])) &&
		    !isalnum((unsigned char)at[length]))
			return true;
	}
	return false;
}

/* "node7-lspci.txt", beside a log or a transcript from node7. */
static const char *host_in_path(const struct vd_evidence *evidence, const char *path)
{
	const char *file = vd_or(strrchr(path, '/'), path);
	const char *best = "";

	vd_for_each(machine, &evidence->machines) {
		if (!machine->unnamed && path_names(file, machine->name) &&
		    strlen(machine->name) > strlen(best))
			best = machine->name;
	}
	vd_for_each(job, &evidence->nccl_jobs) {
		vd_for_each(host, &job->hosts) {
			if (path_names(file, host->name) && strlen(host->name) > strlen(best))
				best = host->name;
		}
	}
	return *best ? best : NULL;
}

/* The only machine with counters from --before. */
static const struct vd_machine *machine_before(const struct vd_evidence *evidence)
{
	const struct vd_machine *found = NULL;

	vd_for_each(machine, &evidence->machines) {
		for (size_t i = 0; machine->counters && i < machine->counters->series.count; i++) {
			if (!vd_same(machine->counters->series.at[i].step, VD_STEP_BEFORE))
				continue;
			if (found && found != machine)
				return NULL;
			found = machine;
		}
	}
	return found;
}

static void name_facts(const struct vd_evidence *evidence, struct vd_machine *facts,
		       const struct vd_origin *origin)
{
	const struct vd_machine *before =
		origin->marks.moment == VD_AFTER ? machine_before(evidence) : NULL;
	const char *host = origin->host;

	if (facts->name && !facts->unnamed)
		host = facts->name;
	if (!host && !origin->folder)
		host = host_in_path(evidence, origin->path);
	if (before && (!host || before->unnamed))
		host = before->name;

	char *name = vd_copy(vd_or(host, vd_or(origin->folder, stand_in(facts->side))));

	facts->unnamed = !host;
	free(facts->name);
	facts->name = name;
}

static bool has_facts(const struct vd_machine *machine)
{
	for (const struct vd_field *field = vd_machine_type.fields; field->key; field++) {
		if (field->kind == VD_KIND_POINTER &&
		    *(void *const *)((const char *)machine + field->offset))
			return true;
	}
	return false;
}

static struct vd_machine *move_in(struct vd_evidence *evidence, struct vd_machine *facts)
{
	struct vd_machine *machine = vd_machine_find(evidence, facts->name);

	if (machine) {
		facts->unnamed = machine->unnamed;
		vd_struct_merge(&vd_machine_type, machine, facts);
		return machine;
	}
	machine = vd_push(&evidence->machines);
	*machine = *facts;
	*facts = (struct vd_machine){ 0 };
	return machine;
}

const char *vd_files_place(struct vd_evidence *evidence, struct vd_machine *facts,
			   const struct vd_origin *origin, const char *kind)
{
	if (!has_facts(facts))
		return NULL;
	if (origin->marks.side)
		facts->side = origin->marks.side;
	if (origin->marks.role)
		facts->stated_role = origin->marks.role;
	name_facts(evidence, facts, origin);

	vd_autofree char *first = vd_copy(facts->name);

	for (unsigned attempt = 1;; attempt++) {
		const struct vd_machine *taken = vd_machine_find(evidence, facts->name);

		if (!taken || !is_another(evidence, taken, facts, kind))
			return move_in(evidence, facts)->name;
		free(facts->name);
		facts->name = facts->unnamed && attempt == 1 ?
				      vd_copy(origin->path) :
				      vd_format("%s-%u", first, attempt + 1);
	}
}

struct renaming {
	const char *from, *to;
};

static void rename_node(const char *key, char **text, void *data)
{
	const struct renaming *renaming = data;

	if ((vd_same(key, "node") || vd_same(key, "machine")) && vd_same(*text, renaming->from))
		vd_set(text, renaming->to);
}

static void rename_machine(struct vd_evidence *evidence, const char *from, const char *to)
{
	struct renaming renaming = { from, to };

	if (!to || vd_same(from, to))
		return;
	vd_for_each(input, &evidence->inputs)
		vd_struct_each_string(&vd_input_type, input, rename_node, &renaming);
	vd_for_each(run, &evidence->rdma_runs)
		vd_struct_each_string(&vd_rdma_run_type, run, rename_node, &renaming);
}

void vd_files_join(struct vd_evidence *evidence, struct vd_evidence *saved,
		   const struct vd_origin *origin)
{
	vd_for_each(machine, &saved->machines) {
		vd_autofree char *name = vd_copy(machine->name);
		/* Names that the result gave to machines of unnamed files still tell them apart. */
		struct vd_origin own = { .path = origin->path,
					 .marks = origin->marks,
					 .folder = name };

		if (machine->side)
			own.marks.side = VD_SIDE_UNKNOWN;
		if (vd_same(name, stand_in(machine->side)))
			own.folder = origin->folder;
		rename_machine(saved, name, vd_files_place(evidence, machine, &own, "vmdiag"));
	}
	vd_list_clear(&vd_machine_type, &saved->machines);
	/* What was not measured then is no failure of this command. */
	vd_for_each(skipped, &saved->skipped)
		skipped->asked = false;
	vd_for_each(job, &saved->nccl_jobs)
		job->in_guest |= origin->marks.side == VD_SIDE_VM;
	vd_struct_merge(&vd_evidence_type, evidence, saved);
}

static struct vd_machine *only_named(const struct vd_evidence *evidence, enum vd_side side)
{
	struct vd_machine *found = NULL;

	vd_for_each(machine, &evidence->machines) {
		if (machine->side != side || vd_same(machine->name, stand_in(side)))
			continue;
		if (found || machine->unnamed)
			return NULL;
		found = machine;
	}
	return found;
}

static bool ran(const struct vd_nccl_job *job)
{
	return job->hosts.count || job->events.count || job->test;
}

/* `ulimit -l` in a file of its own is meant as the limit of the jobs beside it. */
static void share_memlock(struct vd_nccl_jobs *jobs)
{
	struct vd_nccl_job *shell = NULL;
	bool taken = false;

	vd_for_each(job, jobs) {
		if (!ran(job) && job->memlock_bytes.known &&
		    (!shell || job->memlock_bytes.value < shell->memlock_bytes.value))
			shell = job;
	}
	if (!shell)
		return;
	vd_for_each(job, jobs) {
		if (ran(job) && !job->memlock_bytes.known) {
			job->memlock_bytes = shell->memlock_bytes;
			vd_set(&job->memlock_line, shell->memlock_line);
			taken = true;
		}
	}
	shell->memlock_bytes.known = !taken;
}

void vd_files_settle(struct vd_evidence *evidence)
{
	share_memlock(&evidence->nccl_jobs);
	for (enum vd_side side = VD_SIDE_UNKNOWN; side <= VD_SIDE_VM; side++) {
		struct vd_machine *loose = vd_machine_find(evidence, stand_in(side));
		struct vd_machine *named = only_named(evidence, side);

		if (!loose || !loose->unnamed || !named || is_another(evidence, named, loose, ""))
			continue;

		bool same_kind = false;

		vd_for_each(input, &evidence->inputs)
			same_kind |= vd_same(input->machine, loose->name) &&
				     was_given(evidence, named->name, input->kind);
		if (same_kind && differ(&vd_machine_type, loose, named, true))
			continue;
		rename_machine(evidence, stand_in(side), named->name);
		loose->unnamed = false;
		vd_struct_merge(&vd_machine_type, named, loose);
		vd_struct_clear(&vd_machine_type, loose);
		vd_remove(&evidence->machines, (size_t)(loose - evidence->machines.at));
	}
}
