/* The output of mlxconfig or mstconfig query: whole, or the rows that grep left. */
#ifndef VD_PCI_FIRMWARE_H
#define VD_PCI_FIRMWARE_H

#include "base/text.h"
#include "pci/facts.h"

bool vd_mlxconfig_recognise(const struct vd_text *text);
/* Adds one entry to the facts' firmware for each device. */
int vd_mlxconfig_read(const struct vd_text *text, struct vd_pci_facts *facts, struct vd_error *err);

#endif
