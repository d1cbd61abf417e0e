/* Mutations of saved facts, by the tables that read them: the types stay right, the values not. */
#include "fuzz.h"

static const int64_t integers[] = { 0,		1,	   -1,	      2,	3,
				    8,		64,	   257,	      5000,	INT32_MAX,
				    UINT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN };
static const double reals[] = { 0, 1, -1, 0.001, 100, 1e-300, 1e15, 1e300, -1e300 };
static const char *const strings[] = { "", "x", "0", "0000:00:00.0", "mlx5_0", "\033[2J<'%s" };

struct place {
	const struct vd_type *type;
	json_t *object;
};

struct places VD_ARRAY_OF(struct place);

static void find_places(const struct vd_type *type, json_t *object, struct places *places)
{
	if (!json_is_object(object))
		return;
	*vd_push(places) = (struct place){ type, object };
	for (const struct vd_field *field = type->fields; field->key; field++) {
		json_t *member = field->flat ? object : json_object_get(object, field->key);
		json_t *element = NULL;
		const char *key = NULL;
		size_t index = 0;

		if (field->kind == VD_KIND_LIST) {
			json_array_foreach(member, index, element)
				find_places(field->type, element, places);
		} else if (field->kind == VD_KIND_KEYED) {
			json_object_foreach(member, key, element)
				find_places(field->type, element, places);
		} else if (field->type) {
			find_places(field->type, member, places);
		}
	}
}

static json_t *new_name(const char *const *names, struct vd_rng *rng)
{
	size_t count = 1;

	while (names[count])
		count++;
	return json_string(names[vd_rng_below(rng, count)]);
}

/* A value for the field, or an element for it if it is a list. */
static json_t *new_value(const struct vd_field *field, struct vd_rng *rng)
{
	if (field->type)
		return field->type->key ?
			       json_pack("{ss}", field->type->key, fuzz_pick(rng, strings)) :
			       json_object();
	switch (field->kind) {
	case VD_KIND_STRING:
	case VD_KIND_STRINGS:
		return json_string(fuzz_pick(rng, strings));
	case VD_KIND_BOOL:
	case VD_KIND_MAYBE_BOOL:
		return json_boolean(vd_rng_below(rng, 2));
	case VD_KIND_REALS:
		return vd_rng_below(rng, 4) ? json_real(fuzz_pick(rng, reals)) : json_null();
	case VD_KIND_REAL:
	case VD_KIND_MAYBE_REAL:
		return json_real(fuzz_pick(rng, reals));
	case VD_KIND_ENUM:
		return new_name(field->names, rng);
	case VD_KIND_INT:
		return json_integer((int32_t)fuzz_pick(rng, integers));
	case VD_KIND_UINT:
		return json_integer((uint32_t)fuzz_pick(rng, integers));
	case VD_KIND_U64:
		return json_sprintf("%llu", (unsigned long long)fuzz_pick(rng, integers));
	default:
		return json_integer(fuzz_pick(rng, integers));
	}
}

static void mutate_list(const struct vd_field *field, json_t *list, struct vd_rng *rng)
{
	size_t count = json_array_size(list), at = count ? vd_rng_below(rng, count) : 0;

	switch (count ? vd_rng_below(rng, 4) : 0) {
	case 0:
		json_array_append_new(list, new_value(field, rng));
		break;
	case 1:
		json_array_remove(list, at);
		break;
	case 2:
		json_array_append_new(list, json_deep_copy(json_array_get(list, at)));
		break;
	default:
		json_array_set_new(list, at, new_value(field, rng));
	}
}

static void mutate_field(const struct vd_type *type, const struct vd_field *field, json_t *object,
			 struct vd_rng *rng)
{
	json_t *old = json_object_get(object, field->key);

	if (old && !vd_same(field->key, type->key) && !vd_rng_below(rng, 3)) {
		json_object_del(object, field->key);
	} else if (field->kind >= VD_KIND_STRINGS && field->kind <= VD_KIND_LIST) {
		if (!json_is_array(old))
			json_object_set_new(object, field->key, json_array());
		mutate_list(field, json_object_get(object, field->key), rng);
	} else {
		json_object_set_new(object, field->key,
				    field->kind == VD_KIND_KEYED ? json_pack("{s{}}", "x") :
								   new_value(field, rng));
	}
}

/* Each type is as likely as any other, however many objects it has. */
static const struct place *pick_place(const struct places *places, struct vd_rng *rng)
{
	vd_autostrings struct vd_strings types = { 0 };
	const struct place *picked = places->at;
	size_t seen = 0;

	vd_for_each(place, places)
		vd_strings_add_once(&types, place->type->name);
	if (!types.count)
		return NULL;

	const char *type = types.at[vd_rng_below(rng, types.count)];

	vd_for_each(place, places) {
		if (vd_same(place->type->name, type) && !vd_rng_below(rng, ++seen))
			picked = place;
	}
	return picked;
}

void fuzz_mutate_json(const struct vd_type *type, json_t *json, struct vd_rng *rng)
{
	vd_autoarray struct places places = { 0 };
	size_t count = 1;

	find_places(type, json, &places);

	const struct place *place = pick_place(&places, rng);

	if (!place)
		return;
	while (place->type->fields[count].key)
		count++;

	const struct vd_field *field = &place->type->fields[vd_rng_below(rng, count)];
	/* Sums overflow, and lists come out empty, only if every object has the same change. */
	bool all = !field->type && vd_rng_below(rng, 2);
	uint64_t seed = vd_rng_next(rng);

	vd_for_each(other, &places) {
		if (other == place || (all && other->type == place->type))
			mutate_field(place->type, field, other->object, &(struct vd_rng){ seed });
	}
}
