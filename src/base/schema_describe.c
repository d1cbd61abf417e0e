/* A struct's table as JSON Schema. */
#include "base/schema.h"

static json_t *typed(const char *type)
{
	return json_pack("{ss}", "type", type);
}

static json_t *list_of(json_t *items)
{
	return json_pack("{ssso}", "type", "array", "items", items);
}

static json_t *enum_of(const char *const *names)
{
	json_t *values = json_array();

	for (; *names; names++) {
		if (**names)
			json_array_append_new(values, json_string(*names));
	}
	return json_pack("{so}", "enum", values);
}

static json_t *reference(const struct vd_type *type, json_t *definitions)
{
	const char *name = vd_or(vd_after(type->name, "struct vd_"),
				 vd_or(vd_after(type->name, "struct "), type->name));

	if (!json_object_get(definitions, name)) {
		/* Claimed first, since a type may hold itself. */
		json_object_set_new(definitions, name, json_true());
		json_object_set_new(definitions, name, vd_type_describe(type, definitions));
	}
	return json_pack("{ss+}", "$ref", "#/$defs/", name);
}

static json_t *describe_member(const struct vd_field *field, json_t *definitions)
{
	switch (field->kind) {
	case VD_KIND_STRING:
		return typed("string");
	case VD_KIND_BOOL:
	case VD_KIND_MAYBE_BOOL:
		return typed("boolean");
	case VD_KIND_U64:
		return json_pack("{s[ss]}", "type", "integer", "string");
	case VD_KIND_REAL:
	case VD_KIND_MAYBE_REAL:
		return typed("number");
	case VD_KIND_ENUM:
		return enum_of(field->names);
	case VD_KIND_STRUCT:
	case VD_KIND_POINTER:
		return reference(field->type, definitions);
	case VD_KIND_STRINGS:
		return list_of(typed("string"));
	case VD_KIND_REALS:
		return list_of(json_pack("{s[ss]}", "type", "number", "null"));
	case VD_KIND_INTS:
		return list_of(typed("integer"));
	case VD_KIND_LIST:
		return list_of(reference(field->type, definitions));
	case VD_KIND_KEYED:
		return json_pack("{ssso}", "type", "object", "additionalProperties",
				 reference(field->type, definitions));
	default:
		return typed("integer");
	}
}

static void add_properties(json_t *properties, const struct vd_type *type, json_t *definitions)
{
	for (const struct vd_field *field = type->fields; field->key; field++) {
		if (field->flat)
			add_properties(properties, field->type, definitions);
		else if (!field->unsaved)
			json_object_set_new(properties, field->key,
					    describe_member(field, definitions));
	}
}

json_t *vd_type_describe(const struct vd_type *type, json_t *definitions)
{
	json_t *properties = json_object();

	add_properties(properties, type, definitions);
	return json_pack("{ssso}", "type", "object", "properties", properties);
}
