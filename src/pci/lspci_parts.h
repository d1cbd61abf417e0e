/* The readers of lspci's three notations, for lspci.c. */
#ifndef VD_PCI_LSPCI_PARTS_H
#define VD_PCI_LSPCI_PARTS_H

#include "base/busid.h"
#include "pci/facts.h"

/* Whether a line, less its indent, names a function. It then fills *f, unless that is NULL. */
bool vd_lspci_heading(const char *line, struct vd_pci_function *f);
/* Takes the name and ids from "NVIDIA Corporation GA100 [10de:20b2] (rev a1)" and its like. */
void vd_lspci_name(struct vd_pci_function *f, const char *text);
/* The ids in such a text; they stay as they are if it has none. */
void vd_lspci_ids(const char *text, struct vd_int *vendor, struct vd_int *device);

/* Where the reader stands among the lines that -v adds to one function. A zeroed one starts. */
struct vd_lspci_details {
	enum {
		VD_LSPCI_HEADER,
		VD_LSPCI_OTHER_CAPABILITY,
		VD_LSPCI_RESIZABLE_BAR
	} section;
	bool verbose; /* it has the lines that always come first, so grep has not thinned it */
	bool extended, broken, denied; /* of its list of capabilities */
	bool vfs_on;
	unsigned next_region;
	bool after_wide_region;
	/* An ACS register whose flags a narrow terminal has wrapped. */
	struct vd_int *register_due;
	unsigned flags_seen, flags_set;
};

/* `line` has no indent. */
void vd_lspci_detail(struct vd_lspci_details *details, struct vd_pci_function *f, const char *line);
/* The value of a whole line of ACS flags. */
struct vd_int vd_lspci_acs_flags(const char *line);

#define VD_LSPCI_TREE_DEPTH 64

/* The buses of lspci -t that have more devices to come. A zeroed one starts. */
struct vd_lspci_tree {
	struct vd_lspci_bus {
		struct vd_busid id;
		bool is_root;
	} open[VD_LSPCI_TREE_DEPTH];
	unsigned depth;
};

bool vd_lspci_tree_starts(const char *line);
/* Adds a line's functions. False if the line does not continue the tree. */
bool vd_lspci_tree_line(struct vd_lspci_tree *tree, const char *line, struct vd_pci_facts *found);

#endif
