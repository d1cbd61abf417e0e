/* What the figures are drawn with: inline SVG, styled by the classes in figure_style.c. */
#ifndef VD_REPORTS_FIGURE_H
#define VD_REPORTS_FIGURE_H

#include "reports/term.h"

/* Lengths are in the picture's own pixels. Its font has one width, so that text can be fitted. */
#define VD_FIGURE_WIDTH 880.0
#define VD_FIGURE_CHARACTER 7.3
#define VD_FIGURE_ROW 22.0

struct vd_box {
	double x, y, width, height;
};

/* The style sheet, and the patterns that it names. */
void vd_figure_style(FILE *out);
void vd_figure_patterns(FILE *out);

/* A figure holds one or more pictures, between which a printed page may break. */
void vd_figure_open(struct vd_term *term, const char *kind);
void vd_figure_close(FILE *out, const char *caption_format, ...) VD_PRINTF(2, 3);
/* The description is for those who cannot see it. */
void vd_svg_open(FILE *out, double height, const char *description);
void vd_svg_close(FILE *out);

/* `tip`, which may be NULL, shows under the pointer. */
void vd_svg_box(FILE *out, const char *classes, struct vd_box box, const char *tip);
void vd_svg_line(FILE *out, const char *classes, double x1, double y1, double x2, double y2);
/* y is the middle of the line. Text wider than `room` is cut, and shows whole under the pointer. */
void vd_svg_text(FILE *out, const char *classes, double x, double y, double room,
		 const char *format, ...) VD_PRINTF(6, 7);
double vd_svg_text_width(const char *text);

struct vd_axis {
	double low, high, step;
	double from, to; /* where low and high are drawn */
};

/* Widens the range to round figures, about `ticks` steps apart. Takes any doubles. */
struct vd_axis vd_axis_new(double low, double high, unsigned ticks, double from, double to);
/* A value beyond the axis is drawn at its end. */
double vd_axis_at(const struct vd_axis *axis, double value);
/* Upright grid lines, with their figures and the unit below `bottom`. */
void vd_axis_draw(FILE *out, const struct vd_axis *axis, double top, double bottom,
		  const char *unit);

#endif
