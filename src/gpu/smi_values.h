/* What the text and the XML of nvidia-smi -q share: the same values under two sets of names. */
#ifndef VD_GPU_SMI_VALUES_H
#define VD_GPU_SMI_VALUES_H

#include "gpu/facts.h"

enum vd_smi_dialect {
	VD_SMI_TEXT,
	VD_SMI_XML
};

/* One GPU's part of the output, while it is read. */
struct vd_smi_block {
	struct vd_gpu_info gpu;
	unsigned reasons_seen;
	unsigned reasons_active;
};

/* `section` is the heading or element that the value stands under. Unknown keys are ignored. */
void vd_smi_set(struct vd_smi_block *block, enum vd_smi_dialect dialect, const char *section,
		const char *key, const char *value);
/* The same for a value among the volatile ECC counts. */
void vd_smi_set_ecc(struct vd_smi_block *block, const char *section, const char *key,
		    const char *value);
/* Adds the block's GPU, if it has one, to facts, and empties the block. */
void vd_smi_commit(struct vd_smi_block *block, struct vd_gpu_facts *facts);
void vd_smi_set_machine(struct vd_gpu_facts *facts, const char *key, const char *value);
/* Notes GPUs that were promised and never came; fails if none did, or too many. */
int vd_smi_finish(const char *file, struct vd_gpu_facts *facts, struct vd_error *err);

#endif
