/* A report's blocks as text for a terminal. */
#include "reports/writer.h"

#include "base/utf8.h"

#define COLUMN_GAP 2
#define NARROWEST_COLUMN 12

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

/* Takes the next line of at most `width` characters from *text; a longer word is split, after a
 * separator if it has one. */
static char *take_line(const char **text, size_t width)
{
	const char *start = *text, *end = start, *space = NULL, *separator = NULL;

	for (size_t used = 0; *end && *end != '\n' && used < width; used++) {
		if (*end == ' ' && end > start && end[-1] != ' ')
			space = end;
		if (*end == ';' || *end == ',')
			separator = end + 1;
		vd_utf8_next(&end);
	}
	if (!space)
		space = separator;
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

static void write_command(struct vd_term *term, unsigned indent, const char *command)
{
	size_t at = indent;

	for (const char *rest = command; *rest;) {
		size_t length = command_break(rest, VD_TERM_COLUMNS - at);
		bool continued = rest[length] == ' ';
		vd_autofree char *line =
			vd_format("%.*s%s", (int)length, rest, continued ? " \\" : "");

		put_line(term, at, VD_BOLD, line);
		rest += length + (rest[length] != '\0');
		at = continued ? indent + 2 : indent;
	}
}

static void write_blank(struct vd_term *term)
{
	if (term->started)
		fputc('\n', term->out);
	term->started = false;
}

static void write_block(struct vd_term *term, const struct vd_block *block)
{
	switch (block->kind) {
	case VD_BLOCK_BLANK:
		write_blank(term);
		break;
	case VD_BLOCK_HEADING:
	case VD_BLOCK_SUBHEADING:
		write_blank(term);
		put_wrapped(term, 0, 0, block->style, block->text);
		break;
	case VD_BLOCK_TEXT:
		put_wrapped(term, block->indent, block->indent, block->style, block->text);
		break;
	case VD_BLOCK_ITEM:
		put(term, block->indent, VD_PLAIN, block->label);
		put_wrapped(term, 1, block->indent + vd_utf8_length(block->label) + 1, VD_PLAIN,
			    block->text);
		break;
	case VD_BLOCK_LINE:
		put_line(term, 0, block->style, block->text);
		break;
	case VD_BLOCK_COMMAND:
		write_command(term, block->indent, block->text);
		break;
	}
}

static void write_table(struct vd_term *term, unsigned indent, const struct vd_table *table)
{
	size_t columns = strlen(table->align);
	vd_autofree size_t *widths = column_widths(table, columns, VD_TERM_COLUMNS - indent);

	for (size_t first = 0; first < table->cells.count; first += columns)
		put_row(term, indent, table, first, widths);
}

const struct vd_writer vd_plain_writer = { .block = write_block, .table = write_table };
