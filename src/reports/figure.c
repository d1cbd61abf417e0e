#include "reports/figure.h"

#include "base/utf8.h"
#include "reports/writer.h"

#include <math.h>

/* No rate or count comes near these. They keep the arithmetic finite on any saved result. */
#define LARGEST_VALUE 1e18
#define SMALLEST_RANGE 1e-9

void vd_figure_open(struct vd_term *term, const char *kind)
{
	vd_term_blank(term); /* ends any open list */
	fprintf(term->out, "<figure class=\"%s\"><div>\n", kind);
}

void vd_figure_close(FILE *out, const char *caption_format, ...)
{
	va_list arguments;

	va_start(arguments, caption_format);
	vd_autofree char *caption = vd_format_list(caption_format, arguments);
	va_end(arguments);
	fputs("</div><figcaption>", out);
	vd_markup_text(out, caption);
	fputs("</figcaption></figure>\n", out);
}

void vd_svg_open(FILE *out, double height, const char *description)
{
	fprintf(out, "<svg viewBox=\"0 0 %.0f %.0f\" role=\"img\" aria-label=\"", VD_FIGURE_WIDTH,
		height);
	vd_markup_text(out, description);
	fputs("\">\n", out);
}

void vd_svg_close(FILE *out)
{
	fputs("</svg>\n", out);
}

static void put_tip(FILE *out, const char *tip)
{
	fputs("<title>", out);
	vd_markup_text(out, tip);
	fputs("</title>", out);
}

void vd_svg_box(FILE *out, const char *classes, struct vd_box box, const char *tip)
{
	fprintf(out, "<rect class=\"%s\" x=\"%.5g\" y=\"%.6g\" width=\"%.4g\" height=\"%.5g\">",
		classes, box.x, box.y, fmax(box.width, 0), fmax(box.height, 0));
	if (tip)
		put_tip(out, tip);
	fputs("</rect>\n", out);
}

void vd_svg_line(FILE *out, const char *classes, double x1, double y1, double x2, double y2)
{
	fprintf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>\n", classes, x1, y1, x2, y2);
}

double vd_svg_text_width(const char *text)
{
	return (double)vd_utf8_length(text) * VD_FIGURE_CHARACTER;
}

/* Cuts from the middle, since names of nodes and settings differ at their ends. */
static char *shortened(const char *text, size_t columns)
{
	size_t length = vd_utf8_length(text), tail_columns = (columns - 1) / 2;
	const char *head_end = text, *tail = text;

	for (size_t i = 0; i < columns - 1 - tail_columns; i++)
		vd_utf8_next(&head_end);
	for (size_t i = 0; i < length - tail_columns; i++)
		vd_utf8_next(&tail);
	return vd_format("%.*s…%s", (int)(head_end - text), text, tail);
}

void vd_svg_text(FILE *out, const char *classes, double x, double y, double room,
		 const char *format, ...)
{
	size_t columns = (size_t)fmax(room / VD_FIGURE_CHARACTER + 0.01, 1);
	va_list arguments;

	va_start(arguments, format);
	vd_autofree char *text = vd_format_list(format, arguments);
	va_end(arguments);
	vd_autofree char *cut = vd_utf8_length(text) > columns ? shortened(text, columns) : NULL;

	fprintf(out, "<text class=\"%s\" x=\"%.1f\" y=\"%.1f\">", classes, x, y + 4);
	if (cut)
		put_tip(out, text);
	vd_markup_text(out, vd_or(cut, text));
	fputs("</text>\n", out);
}

/* fmax() and fmin() also turn a NaN into a bound. */
static double within(double value, double low, double high)
{
	return fmin(fmax(value, low), high);
}

struct vd_axis vd_axis_new(double low, double high, unsigned ticks, double from, double to)
{
	low = within(low, -LARGEST_VALUE, 0);
	high = within(high, 0, LARGEST_VALUE);
	if (high - low < SMALLEST_RANGE)
		high = low + 1;

	double rough = (high - low) / ticks, step = pow(10, floor(log10(rough)));

	if (rough > 5 * step)
		step *= 10;
	else if (rough > 2 * step)
		step *= 5;
	else if (rough > step)
		step *= 2;
	return (struct vd_axis){ floor(low / step) * step, ceil(high / step) * step, step, from,
				 to };
}

double vd_axis_at(const struct vd_axis *axis, double value)
{
	double share = (value - axis->low) / (axis->high - axis->low);

	return axis->from + within(share, 0, 1) * (axis->to - axis->from);
}

void vd_axis_draw(FILE *out, const struct vd_axis *axis, double top, double bottom,
		  const char *unit)
{
	long first = lround(axis->low / axis->step), last = lround(axis->high / axis->step);
	double room = (axis->to - axis->from) / (double)(last - first);

	for (long tick = first; tick <= last; tick++) {
		double value = (double)tick * axis->step, x = vd_axis_at(axis, value);

		vd_svg_line(out, "grid", x, top, x, bottom);
		vd_svg_text(out, "dim middle", x, bottom + 10, room, "%g", value);
	}
	vd_svg_text(out, "dim middle", (axis->from + axis->to) / 2, bottom + 27,
		    axis->to - axis->from, "%s", unit);
}
