#include "base/units.h"

#include "base/strings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>

double vd_gbytes_s_of(double size_bytes, double seconds)
{
	return seconds > 0 ? size_bytes / seconds / 1e9 : 0;
}

double vd_gbps_of(double size_bytes, double seconds)
{
	return vd_gbytes_s_to_gbps(vd_gbytes_s_of(size_bytes, seconds));
}

double vd_gbps_to_gbytes_s(double rate_gbps)
{
	return rate_gbps / 8;
}

double vd_gbytes_s_to_gbps(double rate_gbytes_s)
{
	return rate_gbytes_s * 8;
}

double vd_mib_s_to_gbps(double rate_mib_s)
{
	return vd_gbps_of(rate_mib_s * (double)VD_MIB, 1);
}

bool vd_parse_size(const char *text, uint64_t *size_bytes)
{
	static const char prefixes[] = "KMGT";
	size_t length = strspn(text, "0123456789");
	vd_autofree char *digits = vd_copy_n(text, length);
	const char *unit = vd_skip_space(text + length);
	const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	unsigned shift = prefix ? 10 * (unsigned)(prefix - prefixes + 1) : 0;
	uint64_t number;

	if (prefix)
		unit += unit[1] == 'i' ? 2 : 1;
	if (!vd_parse_u64(digits, &number) || (*unit && strcasecmp(unit, "B") != 0) ||
	    number > UINT64_MAX >> shift)
		return false;
	*size_bytes = number << shift;
	return true;
}

struct vd_short_text vd_size_text(uint64_t size_bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	struct vd_short_text out;
	double size = (double)size_bytes;
	size_t unit = 0;

	for (; size >= 1024 && unit + 1 < VD_COUNT(units); unit++)
		size /= 1024;
	snprintf(out.text, sizeof(out.text), "%.*f %s", size != floor(size), size, units[unit]);
	return out;
}

struct vd_short_text vd_number_text(double value)
{
	struct vd_short_text out;
	double size = fabs(value);

	if (size >= 999.5 && size < 1e15)
		snprintf(out.text, sizeof(out.text), "%.0f", value);
	else if (size >= 1e-4)
		snprintf(out.text, sizeof(out.text), "%.3g", value);
	else
		snprintf(out.text, sizeof(out.text), "%.*f", size >= 5e-7 ? 6 : 0, size);
	return out;
}
