/* From a file's bytes to clean text: UTF-16 is decoded, and what terminals add is dropped. */
#include "base/text.h"

#include "base/json_lines.h"
#include "base/utf8.h"

#include <errno.h>
#include <iconv.h>

/* A line that never ends is handed on in pieces of this size, to bound the memory. */
#define LONGEST_LINE_BYTES ((size_t)16 << 20)
#define LONGEST_TITLE_BYTES 512

struct vd_text_stream {
	struct vd_source *source;
	bool started, ended, saw_newline, handed_on, is_json;
	bool lost_escapes; /* a colour's code was seen without its escape character */
	iconv_t utf16; /* or NULL */
	size_t textless_bytes; /* zeros in a row, of which /dev/zero has no end */
	struct vd_buffer undecoded; /* UTF-16 that ends inside a character */
	struct vd_buffer decoded; /* not yet a whole line */
};

/* Zeros alone do not tell: a crash, or writers that share a file over NFS, leave runs of them. */
static bool is_binary(const struct vd_chunk *head)
{
	size_t length = VD_MIN(head->size_bytes, (size_t)VD_SOURCE_HEAD_BYTES);

	if (!memchr(head->bytes, '\0', length))
		return false;
	for (size_t i = 0; i < length; i++) {
		unsigned char c = (unsigned char)head->bytes[i];

		if (c && c < ' ' && !strchr("\a\b\t\n\r\033", c))
			return true;
	}
	return false;
}

static int start(struct vd_text_stream *stream, const struct vd_chunk *head, struct vd_error *err)
{
	const char *name = vd_source_name(stream->source);

	stream->started = true;
	if (vd_starts(head->bytes, "\xff\xfe") || vd_starts(head->bytes, "\xfe\xff")) {
		iconv_t utf16 = iconv_open("UTF-8", "UTF-16");

		if ((intptr_t)utf16 == -1)
			return vd_fail(err, VD_ERR_INPUT, "%s: cannot decode UTF-16: %m", name);
		stream->utf16 = utf16;
	} else if (is_binary(head) || vd_starts(head->bytes, "%PDF-")) {
		return vd_fail(err, VD_ERR_NOT_TEXT,
			       "%s: binary data, such as an image or a PDF; vmdiag needs the text",
			       name);
	}
	return 0;
}

static void add_without_zeros(struct vd_buffer *text, const char *bytes, size_t size_bytes)
{
	for (const char *end = bytes + size_bytes; bytes < end;) {
		size_t length = strnlen(bytes, (size_t)(end - bytes));

		vd_buffer_add(text, bytes, length);
		for (bytes += length; bytes < end && !*bytes;)
			bytes++;
	}
}

static int decode_utf16(struct vd_text_stream *stream, const struct vd_chunk *chunk,
			struct vd_error *err)
{
	vd_buffer_add(&stream->undecoded, chunk->bytes, chunk->size_bytes);

	size_t left = stream->undecoded.size_bytes, room = 2 * left;
	vd_autofree char *utf8 = vd_alloc(room + 1, 1);
	char *from = stream->undecoded.bytes, *to = utf8;

	if (iconv(stream->utf16, &from, &left, &to, &room) == (size_t)-1 && errno != EINVAL)
		return vd_fail(err, VD_ERR_INPUT, "%s: it is marked as UTF-16, but is not",
			       vd_source_name(stream->source));
	add_without_zeros(&stream->decoded, utf8, (size_t)(to - utf8));
	vd_buffer_consume(&stream->undecoded, stream->undecoded.size_bytes - left);
	return 0;
}

static const char *skip_escape(const char *at)
{
	if (*++at == ']') {
		/* A window's title, up to a bell or ESC \. */
		const char *start = at;

		while (*at && !strchr("\a\033\n", *at) && at - start < LONGEST_TITLE_BYTES)
			at++;
		return at + (*at == '\a');
	}
	if (*at == '[')
		for (at++; *at >= 0x30 && *at <= 0x3f;)
			at++;
	while (*at > 0x20 && *at <= 0x2f)
		at++;
	return *at >= 0x30 && *at <= 0x7e ? at + 1 : at;
}

/* What web pages and editors put in: blanks of other widths, and marks with none. */
static size_t tidy_character(const char *at, struct vd_buffer *text)
{
	const char *next = at;
	uint32_t c = vd_utf8_next(&next);

	if (c == 0xa0 || (c >= 0x2002 && c <= 0x200a) || c == 0x202f || c == 0x3000)
		vd_buffer_add(text, " ", 1);
	else if (c != 0xfeff && c != 0x200b)
		vd_buffer_add(text, at, (size_t)(next - at));
	return (size_t)(next - at);
}

static bool at_line_start(const struct vd_buffer *text)
{
	return !text->size_bytes || text->bytes[text->size_bytes - 1] == '\n';
}

static void tidy(const char *from, bool returns_end_lines, struct vd_buffer *text)
{
	for (;;) {
		size_t length = strcspn(from, "\033\r\b\xc2\xe2\xe3\xef");

		vd_buffer_add(text, from, length);
		from += length;
		if (!*from)
			return;
		if (*from == '\033') {
			from = skip_escape(from);
		} else if (*from == '\b') {
			if (!at_line_start(text))
				text->size_bytes--;
			from++;
		} else if (*from != '\r') {
			from += tidy_character(from, text);
		} else if (returns_end_lines) {
			vd_buffer_add(text, "\n", 1);
			from++;
		} else {
			/* A progress bar's redrawing stays one line, as grep -n counts it. */
			from += strspn(from, "\r");
			if (*from && *from != '\n' && !at_line_start(text))
				vd_buffer_add(text, " ", 1);
		}
	}
}

/* Of "[1;32m", with whatever stands for its escape character, at `at`; else 0. */
static size_t colour_length(const char *at)
{
	static const char *const stand_ins[] = { "^[",	 "\\x1b",  "\\033",  "\\u001b",
						 "#033", "\ufffd", "\u241b", "" };

	for (size_t i = 0; i < VD_COUNT(stand_ins); i++) {
		const char *code = vd_starts(at, stand_ins[i]) ? at + strlen(stand_ins[i]) : "";
		size_t digits = *code == '[' ? strspn(code + 1, "0123456789;") : 0;

		if (digits && code[1 + digits] == 'm')
			return (size_t)(code - at) + strlen("[m") + digits;
	}
	return 0;
}

static void drop_colours(struct vd_buffer *text, size_t start)
{
	char *to = text->bytes + start;

	for (const char *from = to; *from;) {
		size_t plain = strcspn(from, "[^\\#\xef\xe2"), colour = colour_length(from + plain);

		plain += !colour && from[plain];
		memmove(to, from, plain);
		to += plain;
		from += plain + colour;
	}
	*to = '\0';
	text->size_bytes = (size_t)(to - text->bytes);
}

static void add_lines(struct vd_text_stream *stream, const char *lines, struct vd_buffer *text)
{
	vd_autofree char *unwrapped = vd_json_lines_unwrap(lines);
	size_t start = text->size_bytes;

	tidy(vd_or(unwrapped, lines), !stream->saw_newline, text);
	/* What a saved result quotes stays as it is. */
	if (!stream->handed_on)
		stream->is_json = *vd_skip_space(text->bytes) == '{';
	stream->handed_on = true;
	stream->lost_escapes |= !stream->is_json && vd_has(text->bytes + start, "[0m");
	if (stream->lost_escapes)
		drop_colours(text, start);
}

static void hand_on_lines(struct vd_text_stream *stream, size_t searched_bytes,
			  struct vd_buffer *text)
{
	struct vd_buffer *decoded = &stream->decoded;
	const char *newline = memrchr(decoded->bytes + searched_bytes, '\n',
				      decoded->size_bytes - searched_bytes);
	size_t length = newline ? (size_t)(newline + 1 - decoded->bytes) : 0;

	stream->saw_newline |= newline != NULL;
	if (stream->ended || decoded->size_bytes - length > LONGEST_LINE_BYTES)
		length = decoded->size_bytes;
	if (!length)
		return;

	char kept = decoded->bytes[length];

	decoded->bytes[length] = '\0';
	add_lines(stream, decoded->bytes, text);
	decoded->bytes[length] = kept;
	vd_buffer_consume(decoded, length);
}

struct vd_text_stream *vd_text_stream_new(struct vd_source *source)
{
	struct vd_text_stream *stream = vd_new(struct vd_text_stream);

	stream->source = source;
	vd_buffer_add(&stream->decoded, "", 0);
	return stream;
}

int vd_text_stream_read(struct vd_text_stream *stream, struct vd_buffer *text, size_t wanted_bytes,
			struct vd_error *err)
{
	vd_buffer_add(text, "", 0);
	while (!stream->ended && text->size_bytes < wanted_bytes) {
		size_t searched_bytes = stream->decoded.size_bytes;
		struct vd_chunk chunk;
		int more = vd_source_read(stream->source, &chunk, err);

		if (more < 0 || (!stream->started && start(stream, &chunk, err)))
			return -1;
		stream->ended = !more;
		if (!stream->utf16)
			add_without_zeros(&stream->decoded, chunk.bytes, chunk.size_bytes);
		else if (decode_utf16(stream, &chunk, err))
			return -1;
		stream->textless_bytes += chunk.size_bytes;
		if (stream->decoded.size_bytes > searched_bytes)
			stream->textless_bytes = 0;
		if (stream->textless_bytes > VD_TEXT_MAX_BYTES)
			return vd_fail(err, VD_ERR_INPUT, "%s: %zu MiB with no text",
				       vd_source_name(stream->source), VD_TEXT_MAX_BYTES >> 20);
		hand_on_lines(stream, searched_bytes, text);
	}
	return !stream->ended;
}

void vd_text_stream_free(struct vd_text_stream *stream)
{
	if (!stream)
		return;
	if (stream->utf16)
		iconv_close(stream->utf16);
	vd_buffer_clear(&stream->undecoded);
	vd_buffer_clear(&stream->decoded);
	free(stream);
}

char *vd_text_clean(const char *name, const void *bytes, size_t size_bytes, struct vd_error *err)
{
	vd_auto(vd_source) struct vd_source *source = vd_source_of_bytes(name, bytes, size_bytes);
	vd_auto(vd_text_stream) struct vd_text_stream *stream = vd_text_stream_new(source);
	vd_autobuffer struct vd_buffer text = { 0 };
	int more = vd_text_stream_read(stream, &text, VD_TEXT_MAX_BYTES, err);

	if (more > 0)
		vd_error_set(err, VD_ERR_INPUT, "%s: more text than the limit of %zu MiB", name,
			     VD_TEXT_MAX_BYTES >> 20);
	return more ? NULL : vd_buffer_take(&text);
}
