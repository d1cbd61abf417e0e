/* Reads what lspci prints: lists, -v to -vvv, -x to -xxxx, -mm and trees, with or without ids. */
#ifndef VD_PCI_LSPCI_H
#define VD_PCI_LSPCI_H

#include "base/text.h"
#include "pci/facts.h"

bool vd_lspci_recognise(const struct vd_text *text);
/* Whether the text holds nothing else, so that no other reader need search its megabytes. */
bool vd_lspci_is_all(const struct vd_text *text);
/* Fills empty facts. Of a function that stands twice in the text, the later values count. */
int vd_lspci_read(const struct vd_text *text, struct vd_pci_facts *facts, struct vd_error *err);

#endif
