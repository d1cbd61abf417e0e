/* Sets of CPU or NUMA node numbers, of a fixed size so that no input can make one large. */
#ifndef VD_TOPO_CPUSET_H
#define VD_TOPO_CPUSET_H

#include "base/strings.h"

#define VD_CPUSET_SIZE 8192

struct vd_cpuset {
	uint32_t words[VD_CPUSET_SIZE / 32];
};

/* "0-3,8", with libvirt's "^2" to take one out again. NULL is empty. */
bool vd_cpuset_parse_list(struct vd_cpuset *set, const char *text);
/* Hex words, highest first, as sysfs ("00ff,ffffffff") and hwloc ("0xff,,0x0") write them. */
bool vd_cpuset_parse_mask(struct vd_cpuset *set, const char *text);
/* Of a list; empty if it is malformed. */
struct vd_cpuset vd_cpuset_of(const char *list);
char *vd_cpuset_list(const struct vd_cpuset *set) VD_NONNULL_RESULT;
char *vd_cpuset_mask(const struct vd_cpuset *set) VD_NONNULL_RESULT;

void vd_cpuset_add(struct vd_cpuset *set, int member);
void vd_cpuset_unite(struct vd_cpuset *set, const struct vd_cpuset *other);
void vd_cpuset_intersect(struct vd_cpuset *set, const struct vd_cpuset *other);
bool vd_cpuset_has(const struct vd_cpuset *set, int member);
int vd_cpuset_count(const struct vd_cpuset *set);
int vd_cpuset_shared(const struct vd_cpuset *a, const struct vd_cpuset *b);

#endif
