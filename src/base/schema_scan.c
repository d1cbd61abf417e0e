#include "base/schema_scan.h"

#include <ctype.h>

/* Deeper than any table nests, but for one that holds itself. */
#define MAX_DEPTH 24
/* These many digits cannot overflow. */
#define MAX_DIGITS 18

struct scan {
	const char *at, *end;
	unsigned depth;
};

static bool take(struct scan *scan, char wanted)
{
	while (*scan->at == ' ' || *scan->at == '\n')
		scan->at++;
	if (*scan->at != wanted)
		return false;
	scan->at++;
	return true;
}

/* The length of a string's content, if it is printable ASCII with no escapes; else -1. */
static ptrdiff_t plain_length(const char *content)
{
	const unsigned char *at = (const unsigned char *)content;

	while (*at >= ' ' && *at < 0x7f && *at != '"' && *at != '\\')
		at++;
	return *at == '"' ? (const char *)at - content : -1;
}

static bool scan_string(struct scan *scan, char **value)
{
	ptrdiff_t length = *scan->at == '"' ? plain_length(scan->at + 1) : -1;

	if (length < 0)
		return false;
	*value = vd_copy_n(scan->at + 1, (size_t)length);
	scan->at += length + 2;
	return true;
}

static bool scan_int(struct scan *scan, struct vd_int *fact)
{
	const char *at = scan->at;
	int64_t value = 0;

	while (isdigit((unsigned char)*at) && at - scan->at < MAX_DIGITS)
		value = value * 10 + (*at++ - '0');
	if (at == scan->at || (*at != ',' && *at != '\n'))
		return false;
	*fact = vd_int(value);
	scan->at = at;
	return true;
}

static bool scan_bool(struct scan *scan, struct vd_bool *fact)
{
	bool value = vd_starts(scan->at, "true");

	if (!value && !vd_starts(scan->at, "false"))
		return false;
	*fact = vd_bool(value);
	scan->at += strlen(value ? "true" : "false");
	return true;
}

/* The rarer kinds of value go through jansson and the usual reader, one at a time. */
static bool hand_over(struct scan *scan, const struct vd_field *field, void *object)
{
	const struct vd_field fields[] = { *field, { 0 } };
	const struct vd_type lone = { .fields = fields };
	json_error_t end;
	json_t *value = json_loadb(scan->at, (size_t)(scan->end - scan->at),
				   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);

	if (!value)
		return false;

	vd_autojson *json = json_object();

	json_object_set_new_nocheck(json, field->key, value);
	scan->at += end.position;
	return vd_struct_from_json(&lone, object, json, NULL) == 0;
}

static bool scan_object(struct scan *scan, const struct vd_type *type, void *object);

static bool scan_list(struct scan *scan, const struct vd_type *type, struct vd_array *list)
{
	if (!take(scan, '['))
		return false;
	if (take(scan, ']'))
		return true;
	do {
		void *element = vd_array_push(list, type->size_bytes);

		if (!scan_object(scan, type, element) ||
		    (type->key && !*vd_struct_key(type, element)))
			return false;
	} while (take(scan, ','));
	return take(scan, ']');
}

static bool scan_member(struct scan *scan, const struct vd_field *field, void *object)
{
	void *member = (char *)object + field->offset;

	if (field->kind == VD_KIND_LIST)
		return scan_list(scan, field->type, member);
	if (field->kind == VD_KIND_STRUCT)
		return scan_object(scan, field->type, member);
	if (field->kind == VD_KIND_POINTER) {
		*(void **)member = vd_alloc(1, field->type->size_bytes);
		return scan_object(scan, field->type, *(void **)member);
	}
	return (field->kind == VD_KIND_STRING && scan_string(scan, member)) ||
	       (field->kind == VD_KIND_MAYBE_INT && scan_int(scan, member)) ||
	       (field->kind == VD_KIND_MAYBE_BOOL && scan_bool(scan, member)) ||
	       hand_over(scan, field, object);
}

/* Keys stand in the order of the table, so the search goes on from the last one. */
static const struct vd_field *scan_key(struct scan *scan, const struct vd_field *field)
{
	ptrdiff_t length = take(scan, '"') ? plain_length(scan->at) : -1;

	for (; length > 0 && field->key && !field->flat; field++) {
		if (*field->key == *scan->at &&
		    strncmp(field->key, scan->at, (size_t)length) == 0 && !field->key[length]) {
			scan->at += length + 1;
			if (field->unsaved || !take(scan, ':'))
				return NULL;
			scan->at += *scan->at == ' ';
			return field;
		}
	}
	return NULL;
}

static bool scan_object(struct scan *scan, const struct vd_type *type, void *object)
{
	const struct vd_field *field = type->fields;

	if (!take(scan, '{') || scan->depth == MAX_DEPTH)
		return false;
	if (take(scan, '}'))
		return true;
	scan->depth++;
	do {
		field = scan_key(scan, field);
		if (!field || !scan_member(scan, field++, object))
			return false;
	} while (take(scan, ','));
	scan->depth--;
	return take(scan, '}');
}

const char *vd_struct_scan(const struct vd_type *type, void *object, const char *text)
{
	struct scan scan = { .at = text, .end = text + strlen(text) };

	return scan_object(&scan, type, object) ? scan.at : NULL;
}
