/*
 * lspci -t. The drawing is followed by its strokes and not its columns, which pasting disturbs:
 * "+-" is a device with more to come on its bus, "\-" is the last, and each "|" is a bus still
 * open.
 */
#include "pci/identity.h"
#include "pci/lspci_parts.h"

#include <ctype.h>

/* "[0000:00]", "[01]", "[01-05]" or "[0000:01-05]"; gives what follows. */
static const char *scan_buses(const char *text, struct vd_busid *first, unsigned *last)
{
	char *end;

	if (*text != '[' || !isxdigit((unsigned char)text[1]))
		return NULL;
	first->bus = (unsigned)strtoul(text + 1, &end, 16);
	if (*end == ':') {
		first->domain = first->bus;
		first->bus = (unsigned)strtoul(end + 1, &end, 16);
	}
	*last = *end == '-' ? (unsigned)strtoul(end + 1, &end, 16) : first->bus;
	return *end == ']' && first->bus <= 0xff && *last <= 0xff ? end + 1 : NULL;
}

static const char *scan_slot(const char *text, struct vd_busid *id)
{
	if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]) ||
	    text[2] != '.' || text[3] < '0' || text[3] > '7')
		return NULL;
	id->device = (unsigned)strtoul(text, NULL, 16);
	id->function = (unsigned)(text[3] - '0');
	return text + 4;
}

bool vd_lspci_tree_starts(const char *line)
{
	struct vd_busid id = { 0 };
	unsigned last;

	if (*line != '-')
		return false;
	line = scan_buses(line + (vd_starts(line, "-+-") ? 3 : 1), &id, &last);
	return line && *line == '-';
}

/* Reads a function and, of a bridge, its buses, which `bus` then becomes. */
static const char *read_function(const char *at, struct vd_lspci_bus *bus,
				 struct vd_pci_facts *found)
{
	struct vd_busid id = bus->id;
	unsigned last;

	if (!(at = scan_slot(at, &id)))
		return NULL;

	struct vd_pci_function *f = vd_push(&found->functions);
	const char *below = *at == '-' ? scan_buses(at + 1, &bus->id, &last) : NULL;

	f->busid = vd_copy(vd_busid_text(id).text);
	if (bus->is_root)
		f->on_root_bus = vd_bool(true);
	if (below) {
		f->secondary_bus = vd_int(bus->id.bus);
		f->subordinate_bus = vd_int(last);
		bus->is_root = false;
	} else if (*at != '-') {
		vd_lspci_name(f, at);
	}
	vd_pci_identify(f, NULL);
	return below ? below : "";
}

static bool read_branch(struct vd_lspci_tree *tree, const char *at, struct vd_lspci_bus bus,
			struct vd_pci_facts *found)
{
	unsigned last;

	while (at && *(at += strspn(at, "-"))) {
		if (*at == '+') {
			if (tree->depth == VD_LSPCI_TREE_DEPTH)
				return false;
			tree->open[tree->depth++] = bus;
			at++;
		} else if (*at == '[') {
			at = scan_buses(at, &bus.id, &last);
			bus.is_root = true;
		} else {
			at = read_function(at, &bus, found);
		}
	}
	return at;
}

bool vd_lspci_tree_line(struct vd_lspci_tree *tree, const char *line, struct vd_pci_facts *found)
{
	unsigned strokes = 0;

	if (vd_lspci_tree_starts(line)) {
		tree->depth = 0;
		return read_branch(tree, line, (struct vd_lspci_bus){ 0 }, found);
	}
	for (; *line == '|'; line = vd_skip_space(line + 1))
		strokes++;
	if (strokes + 1 != tree->depth || (*line != '+' && *line != '\\'))
		return false;

	struct vd_lspci_bus bus = tree->open[strokes];

	if (*line == '\\')
		tree->depth--;
	return read_branch(tree, line + 1, bus, found);
}
