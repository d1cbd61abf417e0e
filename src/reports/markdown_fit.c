/* Cuts a Markdown report to what a bug tracker takes, from the ends of its longest sections. */
#include "reports/writer.h"

/* GitHub takes 65,536 characters. The rest is for the sender's own words. */
#define MOST_BYTES 60000
/* Less would leave a section nothing but its heading; the last ones are dropped instead. */
#define LEAST_SECTION_BYTES 1000

#define FENCE "```"
static const char cut_note[] = "\n*Cut short to fit a bug report: `--verbose` writes it whole. "
			       "Do not apply a part of a fix.*\n\n";
#define NOTE_BYTES (sizeof(cut_note) + sizeof(FENCE))

struct section {
	const char *start;
	size_t size_bytes;
};

struct sections VD_ARRAY_OF(struct section);

static size_t line_bytes(const char *line)
{
	size_t length = strcspn(line, "\n");

	return length + (line[length] == '\n');
}

/* The writer escapes any text that could pass for a heading or a fence. */
static void split(struct sections *sections, const char *text)
{
	bool fenced = false;

	for (const char *line = text; *line; line += line_bytes(line)) {
		fenced ^= vd_starts(line, FENCE);
		if (!sections->count || (!fenced && *line == '#'))
			vd_push(sections)->start = line;
		sections->at[sections->count - 1].size_bytes += line_bytes(line);
	}
}

static size_t total_bytes(const struct sections *sections, size_t each_bytes)
{
	size_t total = 0;

	vd_for_each(section, sections)
		total += VD_MIN(section->size_bytes, each_bytes);
	return total;
}

static void add_section(struct vd_buffer *out, const struct section *section, size_t most_bytes)
{
	const char *end = section->start;
	bool fenced = false;

	if (section->size_bytes <= most_bytes) {
		vd_buffer_add(out, section->start, section->size_bytes);
		return;
	}
	while ((size_t)(end - section->start) + line_bytes(end) + NOTE_BYTES <= most_bytes) {
		fenced ^= vd_starts(end, FENCE);
		end += line_bytes(end);
	}
	vd_buffer_add(out, section->start, (size_t)(end - section->start));
	vd_buffer_addf(out, "%s%s", fenced ? FENCE "\n" : "", cut_note);
}

char *vd_markdown_fit(const char *text)
{
	vd_autoarray struct sections sections = { 0 };
	struct vd_buffer out = { 0 };
	size_t each_bytes = MOST_BYTES;

	split(&sections, text);
	while (each_bytes > LEAST_SECTION_BYTES && total_bytes(&sections, each_bytes) > MOST_BYTES)
		each_bytes -= each_bytes / 16;
	vd_for_each(section, &sections) {
		if (out.size_bytes + VD_MIN(section->size_bytes, each_bytes) > MOST_BYTES) {
			vd_buffer_addf(&out, "%s", cut_note);
			break;
		}
		add_section(&out, section, each_bytes);
	}
	return vd_buffer_take(&out);
}
