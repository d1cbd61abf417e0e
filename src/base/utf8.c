#include "base/utf8.h"

uint32_t vd_utf8_next(const char **text)
{
	static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)(*text)++;

	if (bytes[0] < 0x80)
		return bytes[0];
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return VD_REPLACEMENT_CHARACTER;

	unsigned more = 1 + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
	uint32_t character = bytes[0] & (0x3fU >> more);

	for (unsigned i = 1; i <= more; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return VD_REPLACEMENT_CHARACTER;
		character = character << 6 | (bytes[i] & 0x3fU);
	}
	if (character < smallest[more] || character > 0x10ffff || character >> 11 == 0xd800 >> 11)
		return VD_REPLACEMENT_CHARACTER;
	*text += more;
	return character;
}

void vd_utf8_add(struct vd_buffer *buffer, uint32_t character)
{
	static const unsigned char lead[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
	unsigned char bytes[4];

	for (unsigned i = more; i > 0; i--, character >>= 6)
		bytes[i] = 0x80 | (character & 0x3f);
	bytes[0] = (unsigned char)(lead[more] | character);
	vd_buffer_add(buffer, bytes, more + 1);
}

char *vd_utf8_repair(const char *text)
{
	struct vd_buffer valid = { 0 };

	while (*text)
		vd_utf8_add(&valid, vd_utf8_next(&text));
	return vd_buffer_take(&valid);
}

size_t vd_utf8_length(const char *text)
{
	size_t length = 0;

	for (; *text; length++)
		vd_utf8_next(&text);
	return length;
}

static bool steers_a_terminal(uint32_t c)
{
	return (c < 0x20 && c != '\n') || (c >= 0x7f && c < 0xa0) || (c >= 0x202a && c <= 0x202e) ||
	       (c >= 0x2066 && c <= 0x2069);
}

char *vd_utf8_printable(const char *text)
{
	struct vd_buffer safe = { 0 };

	while (*text) {
		uint32_t character = vd_utf8_next(&text);

		if (character == '\t')
			character = ' ';
		vd_utf8_add(&safe, steers_a_terminal(character) ? '?' : character);
	}
	return vd_buffer_take(&safe);
}
