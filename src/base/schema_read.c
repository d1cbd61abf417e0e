/* JSON to structs. The JSON is anybody's: every type and range is tested. */
#include "base/schema.h"

#include <limits.h>
#include <math.h>

static int read_fields(const struct vd_type *type, void *object, const json_t *json,
		       struct vd_error *err);

/* Each level that the error passes puts its own part of the path in front. */
static int expected(struct vd_error *err, const char *what)
{
	return vd_fail(err, VD_ERR_INPUT, ": expected %s", what);
}

static int within(struct vd_error *err, const char *key, size_t index)
{
	if (!err)
		return -1;
	if (key)
		return vd_fail(err, err->kind, ".%s%s", key, err->message);
	return vd_fail(err, err->kind, "[%zu]%s", index, err->message);
}

static int read_integer(const json_t *json, int64_t min, int64_t max, int64_t *value,
			struct vd_error *err)
{
	if (!json_is_integer(json))
		return expected(err, "a whole number");
	*value = json_integer_value(json);
	if (*value < min || *value > max)
		return expected(err, min ? "a smaller number" : "a number from 0 that fits");
	return 0;
}

static int read_real(const json_t *json, double *value, struct vd_error *err)
{
	*value = json_number_value(json);
	return json_is_number(json) ? 0 : expected(err, "a number");
}

static int read_bool(const json_t *json, bool *value, struct vd_error *err)
{
	*value = json_is_true(json);
	return json_is_boolean(json) ? 0 : expected(err, "true or false");
}

static int read_string(const json_t *json, char **value, struct vd_error *err)
{
	vd_set(value, vd_or(json_string_value(json), ""));
	return json_is_string(json) ? 0 : expected(err, "a string");
}

/* A name from a later version reads as the first value, which is "unknown" where there is one. */
static int read_enum(const json_t *json, const char *const *names, int *value, struct vd_error *err)
{
	if (!json_is_string(json))
		return expected(err, "a string");
	for (int i = 0; names[i]; i++) {
		if (vd_same(names[i], json_string_value(json)))
			*value = i;
	}
	return 0;
}

static int read_element(const struct vd_field *field, struct vd_array *list, const json_t *json,
			struct vd_error *err)
{
	switch (field->kind) {
	case VD_KIND_STRINGS:
		return read_string(json, vd_array_push(list, sizeof(char *)), err);
	case VD_KIND_REALS:
		if (!json_is_null(json))
			return read_real(json, vd_array_push(list, sizeof(double)), err);
		*(double *)vd_array_push(list, sizeof(double)) = NAN;
		return 0;
	case VD_KIND_INTS:
		return read_integer(json, INT64_MIN, INT64_MAX,
				    vd_array_push(list, sizeof(int64_t)), err);
	default:
		return read_fields(field->type, vd_array_push(list, field->type->size_bytes), json,
				   err);
	}
}

static int read_list(const struct vd_field *field, struct vd_array *list, const json_t *json,
		     struct vd_error *err)
{
	if (!json_is_array(json))
		return expected(err, "a list");
	for (size_t i = 0; i < json_array_size(json); i++) {
		if (read_element(field, list, json_array_get(json, i), err))
			return within(err, NULL, i);
		if (field->kind == VD_KIND_LIST && field->type->key &&
		    !json_is_string(json_object_get(json_array_get(json, i), field->type->key))) {
			expected(err, "a string");
			within(err, field->type->key, 0);
			return within(err, NULL, i);
		}
	}
	return 0;
}

static int read_keyed(const struct vd_type *type, struct vd_array *list, const json_t *json,
		      struct vd_error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(json))
		return expected(err, "an object");
	json_object_foreach((json_t *)json, key, value) {
		void *element = vd_array_push(list, type->size_bytes);

		*vd_struct_key(type, element) = vd_copy(key);
		if (read_fields(type, element, value, err))
			return within(err, key, 0);
	}
	return 0;
}

static int read_narrow(const struct vd_field *field, void *member, const json_t *json,
		       struct vd_error *err)
{
	bool is_signed = field->kind == VD_KIND_INT;
	int64_t value = 0;

	if (read_integer(json, is_signed ? INT_MIN : 0, is_signed ? INT_MAX : UINT_MAX, &value,
			 err))
		return -1;
	*(unsigned *)member = (unsigned)value;
	return 0;
}

static int read_member(const struct vd_field *field, void *member, const json_t *json,
		       struct vd_error *err)
{
	switch (field->kind) {
	case VD_KIND_STRING:
		return read_string(json, member, err);
	case VD_KIND_BOOL:
		return read_bool(json, member, err);
	case VD_KIND_INT:
	case VD_KIND_UINT:
		return read_narrow(field, member, json, err);
	case VD_KIND_I64:
		return read_integer(json, INT64_MIN, INT64_MAX, member, err);
	case VD_KIND_U64:
		if (vd_parse_u64(json_string_value(json), member))
			return 0;
		return read_integer(json, 0, INT64_MAX, member, err);
	case VD_KIND_REAL:
		return read_real(json, member, err);
	case VD_KIND_MAYBE_INT:
		((struct vd_int *)member)->known = true;
		return read_integer(json, INT64_MIN, INT64_MAX, &((struct vd_int *)member)->value,
				    err);
	case VD_KIND_MAYBE_REAL:
		((struct vd_real *)member)->known = true;
		return read_real(json, &((struct vd_real *)member)->value, err);
	case VD_KIND_MAYBE_BOOL:
		((struct vd_bool *)member)->known = true;
		return read_bool(json, &((struct vd_bool *)member)->value, err);
	case VD_KIND_ENUM:
		return read_enum(json, field->names, member, err);
	case VD_KIND_STRUCT:
		return read_fields(field->type, member, json, err);
	case VD_KIND_POINTER:
		*(void **)member = vd_alloc(1, field->type->size_bytes);
		return read_fields(field->type, *(void **)member, json, err);
	case VD_KIND_KEYED:
		return read_keyed(field->type, member, json, err);
	default:
		return read_list(field, member, json, err);
	}
}

static int read_fields(const struct vd_type *type, void *object, const json_t *json,
		       struct vd_error *err)
{
	if (!json_is_object(json))
		return expected(err, "an object");
	for (const struct vd_field *field = type->fields; field->key; field++) {
		const json_t *value = field->flat ? json : json_object_get(json, field->key);

		if (!value || json_is_null(value) || field->unsaved)
			continue;
		if (read_member(field, (char *)object + field->offset, value, err))
			return field->flat ? -1 : within(err, field->key, 0);
	}
	return 0;
}

int vd_struct_from_json(const struct vd_type *type, void *object, const json_t *json,
			struct vd_error *err)
{
	if (!read_fields(type, object, json, err))
		return 0;
	if (!err)
		return -1;
	return vd_fail(err, err->kind, "%s", err->message + strspn(err->message, ".: "));
}

void *vd_struct_parse(const struct vd_type *type, const json_t *json, struct vd_error *err)
{
	void *object = vd_alloc(1, type->size_bytes);

	if (!vd_struct_from_json(type, object, json, err))
		return object;
	vd_struct_free(type, object);
	return NULL;
}
