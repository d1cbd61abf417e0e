#include "diag/rank.h"

static int compare(const void *left, const void *right)
{
	const struct vd_finding *a = left, *b = right;

	return a->severity != b->severity ? (int)b->severity - (int)a->severity :
					    (int)a->cause - (int)b->cause;
}

void vd_findings_rank(struct vd_findings *findings, const struct vd_evidence *evidence)
{
	(void)evidence;
	vd_sort(findings, compare);
}
