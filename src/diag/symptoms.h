/* Which finding leads to which. */
#ifndef VD_DIAG_SYMPTOMS_H
#define VD_DIAG_SYMPTOMS_H

#include "diag/causes.h"

struct vd_symptoms {
	/* [cause][symptom], directly or through others. There are no cycles. */
	bool follows[VD_CAUSE_COUNT][VD_CAUSE_COUNT];
};

void vd_symptoms_fill(struct vd_symptoms *symptoms);

#endif
