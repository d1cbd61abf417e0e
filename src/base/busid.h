/* PCI addresses. Evidence holds them as text in one form, "0000:17:02.0". */
#ifndef VD_BASE_BUSID_H
#define VD_BASE_BUSID_H

#include "base/units.h"

struct vd_busid {
	unsigned domain, bus, device, function;
};

/* Reads [DOMAIN:]BUS:DEVICE.FUNCTION in either case; gives what follows it, or NULL. */
const char *vd_busid_scan(const char *text, struct vd_busid *id);
struct vd_short_text vd_busid_text(struct vd_busid id);
/* The usual form of text that is one address and nothing else; else NULL. The caller frees it. */
char *vd_busid_normal(const char *text);

#endif
