/* PLACEHOLDER */
#include "diag/redact.h"

void vd_evidence_redact(struct vd_evidence *evidence)
{
	(void)evidence;
}
