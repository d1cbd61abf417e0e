#include "cli/output.h"

#include "base/file.h"
#include "cli/status.h"
#include "reports/junit.h"
#include "reports/writer.h"

#include <strings.h>

static const struct {
	const char *ending;
	const struct vd_writer *writer;
} documents[] = {
	{ ".html", &vd_html_writer },
	{ ".htm", &vd_html_writer },
	{ ".md", &vd_markdown_writer },
	{ ".txt", &vd_plain_writer },
};

static void write_json(const struct vd_output *output, FILE *out)
{
	vd_autojson *made = output->result ? vd_result_to_json(output->result) : NULL;

	json_dumpf(made ? made : output->json, out, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
	fputc('\n', out);
}

static void write_document(const struct vd_output *output, struct vd_term *term)
{
	if (term->writer->begin)
		term->writer->begin(term, output->title);
	output->write(term, output->data);
	if (term->writer->end)
		term->writer->end(term);
}

void vd_output_print(const struct vd_output *output, bool json, bool verbose)
{
	struct vd_term term = vd_term_on(stdout);

	vd_status_erase();
	term.verbose = verbose;
	if (json)
		write_json(output, stdout);
	else
		write_document(output, &term);
}

static void write_as(const struct vd_output *output, const char *ending, struct vd_term *term)
{
	for (size_t i = 0; i < VD_COUNT(documents); i++) {
		if (strcasecmp(ending, documents[i].ending) == 0)
			term->writer = documents[i].writer;
	}
	if (term->writer)
		write_document(output, term);
	else if (output->result && strcasecmp(ending, ".xml") == 0)
		vd_report_junit(term->out, output->result);
	else
		write_json(output, term->out);
}

int vd_output_save(const struct vd_output *output, const char *path, bool verbose,
		   struct vd_error *err)
{
	vd_autofree char *bytes = NULL;
	size_t size_bytes = 0;
	struct vd_term term = { .out = open_memstream(&bytes, &size_bytes), .verbose = verbose };

	if (!term.out)
		abort();
	write_as(output, vd_or(strrchr(path, '.'), ""), &term);
	if (fclose(term.out))
		return vd_fail(err, VD_ERR_SYSTEM, "cannot write %s: %m", path);
	if (term.writer == &vd_markdown_writer && output->result && !verbose) {
		vd_autofree char *fitted = vd_markdown_fit(bytes);

		return vd_file_write(path, fitted, strlen(fitted), err);
	}
	return vd_file_write(path, bytes, size_bytes, err);
}
