#include "reports/term.h"

#include "base/utf8.h"

#include <unistd.h>

#define COLUMN_GAP 2
#define NARROWEST_COLUMN 12

#define PRINTABLE(format)                                                   \
	({                                                                  \
		va_list arguments;                                          \
		va_start(arguments, format);                                \
		vd_autofree char *raw_ = vd_format_list(format, arguments); \
		va_end(arguments);                                          \
		vd_utf8_printable(raw_);                                    \
	})

struct vd_term vd_term_on(FILE *out)
{
	return (struct vd_term){
		.out = out,
		.colour = isatty(fileno(out)) && !*vd_or(getenv("NO_COLOR"), "") &&
			  !vd_same(getenv("TERM"), "dumb"),
	};
}

static void put(struct vd_term *term, size_t indent, enum vd_style style, const char *text)
{
	static const char *const codes[] = { [VD_BOLD] = "1",
					     [VD_DIM] = "2",
					     [VD_GOOD] = "32",
					     [VD_WARN] = "1;33",
					     [VD_BAD] = "1;31" };

	if (term->colour && style != VD_PLAIN)
		fprintf(term->out, "%*s\033[%sm%s\033[0m", (int)indent, "", codes[style], text);
	else
		fprintf(term->out, "%*s%s", (int)indent, "", text);
	term->started = true;
}

static void put_line(struct vd_term *term, size_t indent, enum vd_style style, const char *text)
{
	put(term, *text ? indent : 0, style, text);
	fputc('\n', term->out);
}

static char *on_one_line(char *text)
{
	for (char *at = text; (at = strchr(at, '\n'));)
		*at = ' ';
	return text;
}

/* Takes the next line of at most `width` characters from *text; a longer word is split. */
static char *take_line(const char **text, size_t width)
{
	const char *start = *text, *end = start, *space = NULL;

	for (size_t used = 0; *end && *end != '\n' && used < width; used++) {
		if (*end == ' ' && end > start && end[-1] != ' ')
			space = end;
		vd_utf8_next(&end);
	}
	if (*end && *end != '\n' && *end != ' ' && space)
		end = space;
	*text = *end == '\n' ? end + 1 : end + strspn(end, " ");
	while (end > start && end[-1] == ' ')
		end--;
	return vd_copy_n(start, (size_t)(end - start));
}

static void put_wrapped(struct vd_term *term, size_t first_indent, size_t indent,
			enum vd_style style, const char *text)
{
	size_t width = VD_TERM_COLUMNS - VD_MIN(indent, VD_TERM_COLUMNS - NARROWEST_COLUMN);

	do {
		vd_autofree char *line = take_line(&text, width);

		put_line(term, first_indent, style, line);
		first_indent = indent;
	} while (*text);
}

void vd_term_blank(struct vd_term *term)
{
	if (term->started)
		fputc('\n', term->out);
	term->started = false;
}

void vd_term_heading(struct vd_term *term, const char *format, ...)
{
	vd_autofree char *text = PRINTABLE(format);

	vd_term_blank(term);
	put_wrapped(term, 0, 0, VD_BOLD, on_one_line(text));
}

void vd_term_text(struct vd_term *term, unsigned indent, enum vd_style style, const char *format,
		  ...)
{
	vd_autofree char *text = PRINTABLE(format);

	put_wrapped(term, indent, indent, style, text);
}

void vd_term_item(struct vd_term *term, unsigned indent, const char *label, const char *format, ...)
{
	vd_autofree char *text = PRINTABLE(format);
	vd_autofree char *safe_label = on_one_line(vd_utf8_printable(label));

	put(term, indent, VD_PLAIN, safe_label);
	put_wrapped(term, 1, indent + vd_utf8_length(safe_label) + 1, VD_PLAIN, text);
}

void vd_term_line(struct vd_term *term, enum vd_style style, const char *format, ...)
{
	vd_autofree char *text = PRINTABLE(format);

	put_line(term, 0, style, on_one_line(text));
}

/* Where to continue a command: its last space outside quotes within `width`, else its first. */
static size_t command_break(const char *command, size_t width)
{
	size_t best = 0, i = 0;
	char quote = 0;

	for (; command[i] && (command[i] != '\n' || quote); i++) {
		if (command[i] == '\\' && quote != '\'' && command[i + 1] && command[i + 1] != '\n')
			i++;
		else if (command[i] == quote)
			quote = 0;
		else if (!quote && strchr("'\"", command[i]))
			quote = command[i];
		else if (!quote && command[i] == '#' && (!i || command[i - 1] == ' '))
			return i + strcspn(command + i, "\n");
		else if (!quote && command[i] == ' ' && i && (i + 2 <= width || !best))
			best = i;
	}
	return i <= width || !best ? i : best;
}

void vd_term_command(struct vd_term *term, unsigned indent, const char *command)
{
	vd_autofree char *safe = vd_utf8_printable(command);
	size_t at = indent;

	for (const char *rest = safe; *rest;) {
		size_t length = command_break(rest, VD_TERM_COLUMNS - at);
		bool continued = rest[length] == ' ';
		vd_autofree char *line =
			vd_format("%.*s%s", (int)length, rest, continued ? " \\" : "");

		put_line(term, at, VD_BOLD, line);
		rest += length + (rest[length] != '\0');
		at = continued ? indent + 2 : indent;
	}
}

void vd_table_cell(struct vd_table *table, enum vd_style style, const char *format, ...)
{
	char *text = on_one_line(PRINTABLE(format));

	*vd_push(&table->cells) = (struct vd_cell){ .text = text, .style = style };
}

void vd_table_titles(struct vd_table *table, const char *const *titles)
{
	for (; *titles; titles++)
		vd_table_cell(table, VD_DIM, "%s", *titles);
}

static size_t *column_widths(const struct vd_table *table, size_t columns, size_t room)
{
	size_t *widths = vd_alloc(columns, sizeof(*widths));
	size_t total = COLUMN_GAP * (columns - 1);

	for (size_t i = 0; i < table->cells.count; i++) {
		size_t length = VD_MIN(vd_utf8_length(table->cells.at[i].text), room);

		widths[i % columns] = VD_MAX(widths[i % columns], length);
	}
	for (size_t c = 0; c < columns; c++)
		total += widths[c];
	for (; total > room; total--) {
		size_t *widest = NULL;

		for (size_t c = 0; c < columns; c++) {
			if (table->align[c] == 'l' && (!widest || widths[c] >= *widest))
				widest = &widths[c];
		}
		if (!widest || *widest <= NARROWEST_COLUMN)
			break;
		--*widest;
	}
	return widths;
}

static void put_row(struct vd_term *term, size_t indent, const struct vd_table *table, size_t first,
		    const size_t *widths)
{
	size_t columns = VD_MIN(strlen(table->align), table->cells.count - first);
	vd_autofree const char **rest = vd_alloc(columns, sizeof(*rest));

	for (size_t c = 0; c < columns; c++)
		rest[c] = table->cells.at[first + c].text;
	for (bool more = true; more;) {
		size_t owed = indent;

		more = false;
		for (size_t c = 0; c < columns; c++) {
			vd_autofree char *piece = take_line(&rest[c], widths[c]);
			size_t spare = widths[c] - vd_utf8_length(piece);
			size_t before = table->align[c] == 'r' ? spare : 0;

			owed += before;
			if (*piece) {
				put(term, owed, table->cells.at[first + c].style, piece);
				owed = 0;
			}
			owed += spare - before + COLUMN_GAP;
			more |= *rest[c] != '\0';
		}
		fputc('\n', term->out);
	}
}

void vd_term_table(struct vd_term *term, unsigned indent, const struct vd_table *table)
{
	size_t columns = strlen(table->align);

	if (!columns)
		return;

	vd_autofree size_t *widths = column_widths(table, columns, VD_TERM_COLUMNS - indent);

	for (size_t first = 0; first < table->cells.count; first += columns)
		put_row(term, indent, table, first, widths);
}

void vd_table_clear(struct vd_table *table)
{
	vd_for_each(cell, &table->cells)
		free(cell->text);
	free(table->cells.at);
	*table = (struct vd_table){ .align = table->align };
}
