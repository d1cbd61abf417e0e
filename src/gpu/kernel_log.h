/* Xids, IOMMU faults and the driver's complaints, from dmesg, the journal, syslog or /dev/kmsg. */
#ifndef VD_GPU_KERNEL_LOG_H
#define VD_GPU_KERNEL_LOG_H

#include "base/text.h"
#include "gpu/facts.h"

bool vd_kernel_log_recognise(const struct vd_text *text);
/* Adds to facts. Lines of any other kind are passed over, so only too many faults fail. */
int vd_kernel_log_read(const struct vd_text *text, struct vd_gpu_facts *facts,
		       struct vd_error *err);
/* The same from the running kernel; where that is not allowed, kernel_log_error says so. */
void vd_kernel_log_collect(const char *root, struct vd_gpu_facts *facts);
/* Drops what is known to be older, such as the Xids of a GPU that has since been reset. */
void vd_kernel_log_forget(struct vd_gpu_facts *facts, double older_than_s);

#endif
