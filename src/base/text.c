#include "base/text.h"

#include "base/utf8.h"

#define ZLIB_CONST
#include <zlib.h>

static int gunzip(const char *name, const unsigned char *bytes, size_t size_bytes,
		  struct vd_buffer *plain, struct vd_error *err)
{
	z_stream stream = { .next_in = bytes, .avail_in = (uInt)size_bytes };
	unsigned char chunk[65536];
	int status = inflateInit2(&stream, 16 + MAX_WBITS);

	while (status == Z_OK && plain->size_bytes <= VD_TEXT_MAX_BYTES) {
		stream.next_out = chunk;
		stream.avail_out = sizeof(chunk);
		status = inflate(&stream, Z_NO_FLUSH);
		vd_buffer_add(plain, chunk, sizeof(chunk) - stream.avail_out);
		if (status == Z_STREAM_END && stream.avail_in)
			status = inflateReset(&stream);
	}
	inflateEnd(&stream);
	if (status == Z_STREAM_END)
		return 0;
	if (status == Z_OK)
		return vd_fail(err, VD_ERR_INPUT, "%s: unpacks to more than the limit of %zu MiB",
			       name, VD_TEXT_MAX_BYTES >> 20);
	return vd_fail(err, VD_ERR_INPUT, "%s: the gzip data is damaged or cut short", name);
}

static void from_utf16(const unsigned char *bytes, size_t size_bytes, struct vd_buffer *utf8)
{
	bool big = bytes[0] == 0xfe;
	uint32_t high = 0;

	vd_buffer_add(utf8, "", 0);
	for (size_t i = 2; i + 1 < size_bytes; i += 2) {
		uint32_t unit = (uint32_t)bytes[i + !big] << 8 | bytes[i + big];

		if (unit >> 10 == 0xd800 >> 10) {
			high = unit;
			continue;
		}
		if (unit >> 10 == 0xdc00 >> 10)
			unit = high ? 0x10000 + ((high & 0x3ff) << 10) + (unit & 0x3ff) :
				      VD_REPLACEMENT_CHARACTER;
		vd_utf8_add(utf8, unit);
		high = 0;
	}
}

static const char *skip_escape(const char *at)
{
	if (*++at != '[')
		return at;
	for (at++; *at >= 0x20 && *at <= 0x3f;)
		at++;
	return *at >= 0x40 && *at <= 0x7e ? at + 1 : at;
}

static void tidy(char *text)
{
	const char *from = vd_starts(text, "\xef\xbb\xbf") ? text + 3 : text;

	while (*from) {
		if (*from == '\033') {
			from = skip_escape(from);
		} else if (from[0] == '\xc2' && from[1] == '\xa0') {
			*text++ = ' ';
			from += 2;
		} else if (*from == '\r') {
			from += strspn(from, "\r");
			if (*from != '\n')
				*text++ = '\n';
		} else {
			*text++ = *from++;
		}
	}
	*text = '\0';
}

char *vd_text_clean(const char *name, const void *bytes, size_t size_bytes, struct vd_error *err)
{
	vd_autobuffer struct vd_buffer plain = { 0 };
	vd_autobuffer struct vd_buffer utf8 = { 0 };

	if (size_bytes >= 2 && memcmp(bytes, "\x1f\x8b", 2) == 0) {
		if (gunzip(name, bytes, size_bytes, &plain, err))
			return NULL;
		bytes = plain.bytes;
		size_bytes = plain.size_bytes;
	}
	if (size_bytes >= 2 &&
	    (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
		from_utf16(bytes, size_bytes, &utf8);
	else
		vd_buffer_add(&utf8, bytes, size_bytes);
	if (strlen(utf8.bytes) != utf8.size_bytes) {
		vd_error_set(err, VD_ERR_INPUT, "%s: not text: byte %zu is NUL", name,
			     strlen(utf8.bytes));
		return NULL;
	}
	tidy(utf8.bytes);
	return vd_buffer_take(&utf8);
}

struct vd_lines vd_lines_of(const struct vd_text *text)
{
	return (struct vd_lines){ .rest = text->bytes, .number = text->lines_before };
}

bool vd_lines_next(struct vd_lines *lines)
{
	if (!*lines->rest)
		return false;

	const char *end = strchrnul(lines->rest, '\n');

	lines->copy.size_bytes = 0;
	vd_buffer_add(&lines->copy, lines->rest, (size_t)(end - lines->rest));
	lines->line = lines->copy.bytes;
	lines->number++;
	lines->unfinished = !*end;
	lines->rest = *end ? end + 1 : end;
	return true;
}

void vd_lines_clear(struct vd_lines *lines)
{
	vd_buffer_clear(&lines->copy);
}
