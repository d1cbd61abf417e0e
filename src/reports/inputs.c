#include "reports/inputs.h"

/* More files than this are counted by kind, to keep the verdict on the first screen. */
#define MOST_LISTED 12

static char *place_of(const struct vd_input *input)
{
	if (input->line.known)
		return vd_format("%s:%lld", input->file, (long long)input->line.value);
	return vd_copy(input->file);
}

static void list_files(struct vd_term *term, const struct vd_evidence *evidence)
{
	vd_autotable struct vd_table table = { .align = "lll" };

	vd_table_header(&table, "File", "Read as", "Machine");
	vd_for_each(input, &evidence->inputs) {
		vd_autofree char *place = place_of(input);

		if (input->unused)
			continue;
		vd_table_cell(&table, VD_PLAIN, "%s", place);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_or(input->kind, ""));
		vd_table_cell(&table, VD_PLAIN, "%s", vd_or(input->machine, ""));
	}
	vd_term_table(term, 2, &table);
}

static void count_kinds(struct vd_term *term, const struct vd_evidence *evidence)
{
	vd_autostrings struct vd_strings kinds = { 0 };
	vd_autostrings struct vd_strings counts = { 0 };

	vd_for_each(input, &evidence->inputs) {
		if (!input->unused)
			vd_strings_add_once(&kinds, input->kind);
	}
	vd_for_each(kind, &kinds) {
		size_t count = 0;

		vd_for_each(input, &evidence->inputs)
			count += !input->unused && vd_same(input->kind, *kind);
		vd_strings_addf(&counts, "%zu %s", count, *kind);
	}

	vd_autofree char *list = vd_strings_join(&counts, ", ");

	vd_term_text(term, 2, VD_PLAIN, "Read: %s (--verbose lists them).", list);
}

static void list_remarks(struct vd_term *term, const struct vd_evidence *evidence)
{
	size_t remarks = 0;

	vd_for_each(input, &evidence->inputs) {
		if ((!input->unused && !input->note) || (++remarks > MOST_LISTED && !term->verbose))
			continue;

		vd_autofree char *place = place_of(input);

		vd_term_item(term, 2, input->unused ? "Not used:" : "Note:", "%s: %s", place,
			     vd_or(input->unused, input->note));
	}
	if (remarks > MOST_LISTED && !term->verbose)
		vd_term_text(term, 2, VD_DIM, "And %zu more; --verbose lists them.",
			     remarks - MOST_LISTED);
}

void vd_report_inputs(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_evidence *evidence = result->evidence;

	if (!evidence->inputs.count)
		return;
	vd_term_heading(term, "Files");
	if (evidence->inputs.count <= MOST_LISTED || term->verbose)
		list_files(term, evidence);
	else
		count_kinds(term, evidence);
	list_remarks(term, evidence);
}
