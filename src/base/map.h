/* Finds a position by name in constant time, where a search through an array would not scale. */
#ifndef VD_BASE_MAP_H
#define VD_BASE_MAP_H

#include "base/memory.h"

/* A zeroed map is empty. Keys are copied, and may be any bytes. */
struct vd_map {
	struct json_t *table;
};

void vd_map_put(struct vd_map *map, const char *key, size_t position);
bool vd_map_get(const struct vd_map *map, const char *key, size_t *position);
void vd_map_clear(struct vd_map *map);
#define vd_automap __attribute__((cleanup(vd_map_clear)))

#endif
