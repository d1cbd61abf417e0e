/* Text as readers get it: UTF-8 with plain newlines, whatever way the file was saved. */
#ifndef VD_BASE_TEXT_H
#define VD_BASE_TEXT_H

#include "base/source.h"

#define VD_TEXT_MAX_BYTES ((size_t)512 << 20)

/* A file, or a part of one. It borrows both strings. */
struct vd_text {
	const char *name;
	const char *bytes; /* ends in its only NUL */
	size_t size_bytes;
	unsigned lines_before; /* in the file, so that errors and citations count from its top */
};

#define vd_text_of(file_name, string) \
	((struct vd_text){ .name = (file_name), .bytes = (string), .size_bytes = strlen(string) })

/* The number, in the file, of the line that holds `place`. It counts from the text's start. */
unsigned vd_text_line_at(const struct vd_text *text, const char *place);

/*
 * Undoes compression and UTF-16, and drops byte-order marks, carriage returns and a terminal's
 * escape codes. No-break spaces become spaces, and JSON log records their text. Lines keep their
 * numbers. The caller frees the result.
 */
char *vd_text_clean(const char *name, const void *bytes, size_t size_bytes, struct vd_error *err);

/* The same, piece by piece from a file. The stream borrows `source`. */
struct vd_text_stream;
struct vd_text_stream *vd_text_stream_new(struct vd_source *source);
/* Appends whole lines until `text` has wanted_bytes. Gives 1 if there may be more, 0, or -1. */
int vd_text_stream_read(struct vd_text_stream *stream, struct vd_buffer *text, size_t wanted_bytes,
			struct vd_error *err);
void vd_text_stream_free(struct vd_text_stream *stream);
VD_AUTO(vd_text_stream)

/* `vd_autolines struct vd_lines lines = vd_lines_of(text); while (vd_lines_next(&lines)) ...` */
struct vd_lines {
	const char *rest;
	char *line; /* without its newline; the reader may change it, until the next line */
	unsigned number;
	bool unfinished; /* the text ended inside this line, so its last word may be cut */
	struct vd_buffer copy;
};

struct vd_lines vd_lines_of(const struct vd_text *text);
bool vd_lines_next(struct vd_lines *lines);
void vd_lines_clear(struct vd_lines *lines);
#define vd_autolines __attribute__((cleanup(vd_lines_clear)))

#endif
