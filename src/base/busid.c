#include "base/busid.h"

#include "base/strings.h"

#include <ctype.h>
#include <stdio.h>

static const char *scan_hex(const char *text, size_t most_digits, unsigned *value)
{
	size_t digits = 0;

	for (*value = 0; digits < most_digits && isxdigit((unsigned char)text[digits]); digits++) {
		int digit = tolower((unsigned char)text[digits]);

		*value = *value << 4 | (unsigned)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
	}
	return digits ? text + digits : NULL;
}

const char *vd_busid_scan(const char *text, struct vd_busid *id)
{
	struct vd_busid found = { 0 };

	if (!text || !(text = scan_hex(text, 8, &found.bus)) || *text != ':' ||
	    !(text = scan_hex(text + 1, 2, &found.device)))
		return NULL;
	if (*text == ':') {
		found.domain = found.bus;
		found.bus = found.device;
		text = scan_hex(text + 1, 2, &found.device);
	}
	if (!text || text[0] != '.' || text[1] < '0' || text[1] > '7' ||
	    isxdigit((unsigned char)text[2]) || found.bus > 0xff)
		return NULL;
	found.function = (unsigned)(text[1] - '0');
	*id = found;
	return text + 2;
}

struct vd_short_text vd_busid_text(struct vd_busid id)
{
	struct vd_short_text out;

	snprintf(out.text, sizeof(out.text), "%04x:%02x:%02x.%x", id.domain, id.bus & 0xff,
		 id.device & 0xff, id.function & 0xf);
	return out;
}

char *vd_busid_normal(const char *text)
{
	struct vd_busid id;
	const char *rest = text ? vd_busid_scan(vd_skip_space(text), &id) : NULL;

	return rest && !*vd_skip_space(rest) ? vd_copy(vd_busid_text(id).text) : NULL;
}
