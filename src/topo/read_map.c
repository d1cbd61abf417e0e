/* Two columns: a device's address on the host, and its address or name in the guest. */
#include "base/busid.h"
#include "topo/read.h"

#include <ctype.h>

#define SEPARATORS " \t,;|=>\""
#define MAX_PAIRS 1024

/* Gives the row's words, less any comment and the shaft of an arrow. */
static void split_row(char *line, struct vd_strings *words)
{
	char *arrow = strstr(line, "->");

	if (arrow)
		*arrow = ' ';
	line[strcspn(line, "#")] = '\0';
	vd_strings_split(words, line, SEPARATORS);
}

static bool is_address(const char *word)
{
	struct vd_busid id;
	const char *rest = vd_busid_scan(word, &id);

	return rest && !*rest;
}

bool vd_topo_map_detect(const char *text)
{
	vd_autolines struct vd_lines lines = vd_lines_of(&vd_text_of("", text));
	int rows = 0, others = 0;

	/* A title and a header may stand among the rows. */
	while (others <= 2 && vd_lines_next(&lines)) {
		vd_autostrings struct vd_strings words = { 0 };

		split_row(lines.line, &words);
		if (words.count == 2 && is_address(words.at[0]) && is_address(words.at[1]))
			rows++;
		else if (words.count && !is_address(words.at[0]) &&
			 !is_address(words.at[words.count - 1]))
			others++;
		else if (words.count > 2 && !rows)
			return false;
	}
	return rows > 0 && others <= 2;
}

static char *normal(const char *word)
{
	return is_address(word) ? vd_busid_normal(word) : vd_copy(word);
}

static bool names_guest(const char *title)
{
	return !strncasecmp(title, "guest", 5) || !strncasecmp(title, "vm", 2);
}

int vd_topo_map_read(const struct vd_text *text, struct vd_topo_pairs *map, struct vd_error *err)
{
	vd_autolines struct vd_lines lines = vd_lines_of(text);
	bool guest_first = false;

	while (vd_lines_next(&lines)) {
		vd_autostrings struct vd_strings words = { 0 };
		bool turned;

		split_row(lines.line, &words);
		if (!words.count)
			continue;
		if (!map->count && !is_address(words.at[0]) &&
		    !is_address(words.at[words.count - 1])) {
			guest_first = names_guest(words.at[0]);
			continue;
		}
		turned = guest_first || !is_address(words.at[0]);
		if (words.count != 2 || !is_address(words.at[turned]) ||
		    !(is_address(words.at[!turned]) || isalpha((unsigned char)*words.at[!turned])))
			return vd_fail(err, VD_ERR_INPUT,
				       "%s:%u: expected the host's bus id, then the guest's bus id "
				       "or NIC name",
				       text->name, lines.number);
		if (map->count == MAX_PAIRS)
			return vd_fail(err, VD_ERR_INPUT, "%s: more than %d rows", text->name,
				       MAX_PAIRS);
		*vd_push(map) = (struct vd_topo_pair){ .host = normal(words.at[turned]),
						       .guest = normal(words.at[!turned]) };
		for (size_t i = 0; i + 1 < map->count; i++)
			if (vd_same(map->at[i].guest, map->at[map->count - 1].guest) ||
			    vd_same(map->at[i].host, map->at[map->count - 1].host))
				return vd_fail(err, VD_ERR_INPUT,
					       "%s:%u: a device of this row is listed twice",
					       text->name, lines.number);
	}
	if (!map->count)
		return vd_fail(err, VD_ERR_INPUT,
			       "%s: no map: expected libvirt's XML, a QEMU command line, or two "
			       "columns of bus ids",
			       text->name);
	return 0;
}
