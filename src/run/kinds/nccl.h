/* NCCL's own output is not in the table of kinds, since it is read from whole files. */
#ifndef VD_RUN_KINDS_NCCL_H
#define VD_RUN_KINDS_NCCL_H

#include "run/kinds.h"

/* Moves one file's jobs into the evidence, and says in its input what the file was. */
void vd_nccl_take_jobs(struct vd_nccl_jobs *jobs, struct vd_reading *reading);

#endif
