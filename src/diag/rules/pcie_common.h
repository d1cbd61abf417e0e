/* What the PCIe rules share. */
#ifndef VD_DIAG_RULES_PCIE_COMMON_H
#define VD_DIAG_RULES_PCIE_COMMON_H

#include "diag/rules.h"

extern const struct vd_rule vd_pcie_acs_rules[], vd_pcie_nic_rules[], vd_pcie_layout_rules[];

/* The machine's survey if it lists functions; else NULL, with the reason given. */
const struct vd_pci_survey *vd_pcie_survey(const struct vd_machine *m, struct vd_verdict *v);
/* The same for what only real hardware shows: of a guest it asks for the host's evidence. */
const struct vd_pci_survey *vd_pcie_host_survey(const struct vd_machine *m, struct vd_verdict *v);
/* The same, and NULL where no GPU pairs with a NIC. */
const struct vd_pci_survey *vd_pcie_pair_survey(const struct vd_machine *m, struct vd_verdict *v);
/* Lists the rule as not checked, because registers were not read or bridges are left out. */
void vd_pcie_unread(const struct vd_pci_survey *survey, struct vd_verdict *v);
void vd_pcie_unplaced(struct vd_verdict *v);
/* Adds the NIC's RDMA devices to those that the finding slows. */
void vd_pcie_slows(struct vd_finding *finding, const struct vd_pci_nic *nic);

/* Adds the port unless the list has it. */
bool vd_pci_ports_add(struct vd_pci_nodes *ports, const struct vd_pci_node *port);

/* "SrcValid+ ReqRedir+ ...", of the bits that the port offers. The caller frees it. */
char *vd_acs_text(const struct vd_pci_node *port);
void vd_acs_cite(struct vd_finding *finding, const struct vd_pci_node *port);

struct vd_acs_change {
	unsigned set, clear; /* each port is asked only for those that it offers */
	const char *text;
	const char *persist; /* NULL for the boot flag that does the same */
};

/*
 * Adds the setpci commands, their undo and the boot flag. Unless the machine is known to be bare
 * metal it never clears a bit that isolates, whatever it is asked.
 */
void vd_acs_advise(struct vd_finding *finding, const struct vd_pci_survey *survey,
		   const struct vd_pci_nodes *ports, const struct vd_acs_change *change);

#endif
