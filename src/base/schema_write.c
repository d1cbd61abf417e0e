/* Structs to JSON. */
#include "base/schema.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>

json_t *vd_json_string(const char *text)
{
	json_t *json = json_string(text);

	if (json || !text)
		return json;

	vd_autofree char *valid = vd_utf8_repair(text);

	return json_string(valid);
}

static json_t *write_real(double value)
{
	return isfinite(value) ? json_real(value) : NULL;
}

static json_t *write_u64(uint64_t value)
{
	if (value <= INT64_MAX)
		return json_integer((json_int_t)value);
	return json_sprintf("%" PRIu64, value);
}

static json_t *write_enum(const char *const *names, int value)
{
	for (int i = 0; names[i]; i++) {
		if (i == value && *names[i])
			return json_string(names[i]);
	}
	return NULL;
}

static json_t *write_element(const struct vd_field *field, const struct vd_array *list, size_t i)
{
	json_t *real;

	switch (field->kind) {
	case VD_KIND_STRINGS:
		return vd_json_string(((char **)list->at)[i]);
	case VD_KIND_REALS:
		real = write_real(((double *)list->at)[i]);
		return real ? real : json_null();
	case VD_KIND_INTS:
		return json_integer(((int64_t *)list->at)[i]);
	default:
		return vd_struct_to_json(field->type,
					 (char *)list->at + i * field->type->size_bytes);
	}
}

static json_t *write_list(const struct vd_field *field, const struct vd_array *list)
{
	if (!list->count && !field->always)
		return NULL;

	json_t *json = field->kind == VD_KIND_KEYED ? json_object() : json_array();

	for (size_t i = 0; i < list->count; i++) {
		json_t *element = write_element(field, list, i);

		if (field->kind != VD_KIND_KEYED) {
			json_array_append_new(json, element);
			continue;
		}

		const char *key = json_string_value(json_object_get(element, field->type->key));

		json_object_set(json, vd_or(key, ""), element);
		json_object_del(element, field->type->key);
		json_decref(element);
	}
	return json;
}

static json_t *write_struct(const struct vd_field *field, const void *object)
{
	json_t *json = vd_struct_to_json(field->type, object);

	if (json_object_size(json) || field->always)
		return json;
	json_decref(json);
	return NULL;
}

/* NULL for a fact that is not known. */
static json_t *write_member(const struct vd_field *field, const void *member)
{
	const struct vd_int *integer = member;
	const struct vd_real *real = member;
	const struct vd_bool *flag = member;

	switch (field->kind) {
	case VD_KIND_STRING:
		return vd_json_string(*(char *const *)member);
	case VD_KIND_BOOL:
		return json_boolean(*(const bool *)member);
	case VD_KIND_INT:
		return json_integer(*(const int *)member);
	case VD_KIND_UINT:
		return json_integer(*(const unsigned *)member);
	case VD_KIND_I64:
		return json_integer(*(const int64_t *)member);
	case VD_KIND_U64:
		return write_u64(*(const uint64_t *)member);
	case VD_KIND_REAL:
		return write_real(*(const double *)member);
	case VD_KIND_MAYBE_INT:
		return integer->known ? json_integer(integer->value) : NULL;
	case VD_KIND_MAYBE_REAL:
		return real->known ? write_real(real->value) : NULL;
	case VD_KIND_MAYBE_BOOL:
		return flag->known ? json_boolean(flag->value) : NULL;
	case VD_KIND_ENUM:
		return write_enum(field->names, *(const int *)member);
	case VD_KIND_STRUCT:
		return write_struct(field, member);
	case VD_KIND_POINTER:
		return vd_struct_to_json(field->type, *(void *const *)member);
	default:
		return write_list(field, member);
	}
}

json_t *vd_struct_to_json(const struct vd_type *type, const void *object)
{
	if (!object)
		return NULL;

	json_t *json = json_object();

	for (const struct vd_field *field = type->fields; field->key; field++) {
		json_t *value = field->unsaved ?
					NULL :
					write_member(field, (const char *)object + field->offset);

		if (value && field->flat)
			json_object_update_new(json, value);
		else if (value)
			json_object_set_new_nocheck(json, field->key, value);
	}
	return json;
}
