/* Conversions between units. A rate is in 10^9 bit/s (gbps) or 10^9 byte/s (gbytes_s). */
#ifndef VD_BASE_UNITS_H
#define VD_BASE_UNITS_H

#include "base/memory.h"

#define VD_KIB ((uint64_t)1 << 10)
#define VD_MIB ((uint64_t)1 << 20)
#define VD_GIB ((uint64_t)1 << 30)

double vd_gbps_of(double size_bytes, double seconds);
double vd_gbytes_s_of(double size_bytes, double seconds);
double vd_gbps_to_gbytes_s(double rate_gbps);
double vd_gbytes_s_to_gbps(double rate_gbytes_s);
double vd_mib_s_to_gbps(double rate_mib_s);

/* "65536", "64K", "64KiB" or "1G", in powers of 1024. */
bool vd_parse_size(const char *text, uint64_t *size_bytes);

/* Returned by value, so that `vd_size_text(n).text` can stand among printf's arguments. */
struct vd_short_text {
	char text[32];
};

struct vd_short_text vd_size_text(uint64_t size_bytes); /* "64 KiB" */
struct vd_short_text vd_number_text(double value); /* three digits: "196", "24.5", "0.0197" */

#endif
