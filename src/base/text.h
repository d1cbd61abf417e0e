/* Text as readers get it: UTF-8 with plain newlines, whatever way the file was saved. */
#ifndef VD_BASE_TEXT_H
#define VD_BASE_TEXT_H

#include "base/error.h"
#include "base/strings.h"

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

/*
 * Undoes gzip and UTF-16, and drops a byte-order mark, carriage returns and colour codes. No-break
 * spaces become spaces. Lines keep their numbers. The caller frees the result.
 */
char *vd_text_clean(const char *name, const void *bytes, size_t size_bytes, struct vd_error *err);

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
