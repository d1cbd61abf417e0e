/* Time, and the one flag that Ctrl-C sets. */
#ifndef VD_BASE_CLOCK_H
#define VD_BASE_CLOCK_H

#include "base/memory.h"

/* Monotonic, from an arbitrary start. */
double vd_now_s(void);
int64_t vd_now_ms(void);
/* Since 1970, by this machine's clock, which another node's need not match. */
double vd_wall_s(void);
/* Returns early on an interrupt. */
void vd_sleep_s(double seconds);

/* From now on SIGINT and SIGTERM set the flag; a second one ends the process. */
void vd_interrupt_catch(void);
bool vd_interrupted(void);

#endif
