#include "base/map.h"

#include <jansson.h>

void vd_map_put(struct vd_map *map, const char *key, size_t position)
{
	if (!map->table)
		map->table = json_object();
	if (json_object_set_new_nocheck(map->table, key, json_integer((json_int_t)position)))
		abort();
}

bool vd_map_get(const struct vd_map *map, const char *key, size_t *position)
{
	const json_t *found = json_object_get(map->table, key);

	if (found && position)
		*position = (size_t)json_integer_value(found);
	return found != NULL;
}

void vd_map_clear(struct vd_map *map)
{
	json_decref(vd_steal(&map->table));
}
