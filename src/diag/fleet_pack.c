#include "diag/fleet_pack.h"

#include "base/units.h"

/* A fleet has few kinds of node, and each machine is compared with one of each. */
#define MAX_MODELS 8
/* A machine whose patch is a larger share of it is of a new kind. */
#define NEW_KIND_SHARE 0.5
/* What a small file may claim to stand for: 8,192 nodes of 1 MiB. */
#define MAX_UNPACKED_BYTES (8 * VD_GIB)

static json_t *diff(json_t *model, json_t *value);

static void add_diff(json_t *patch, const char *key, json_t *model, json_t *value)
{
	if (!json_equal(model, value))
		json_object_set_new(patch, key, diff(model, value));
}

static json_t *diff_lists(json_t *model, json_t *value)
{
	json_t *patch = json_object();

	for (size_t i = 0; i < json_array_size(value); i++) {
		vd_autofree char *key = vd_format("%zu", i);

		add_diff(patch, key, json_array_get(model, i), json_array_get(value, i));
	}
	return patch;
}

/* Facts hold no null, so that is free to mean "absent". */
static json_t *diff(json_t *model, json_t *value)
{
	if (json_is_array(model) && json_is_array(value) &&
	    json_array_size(model) == json_array_size(value))
		return diff_lists(model, value);
	if (!json_is_object(model) || !json_is_object(value))
		return json_incref(value);

	json_t *patch = json_object(), *member = NULL;
	const char *key = NULL;

	json_object_foreach(value, key, member)
		add_diff(patch, key, json_object_get(model, key), member);
	json_object_foreach(model, key, member) {
		if (!json_object_get(value, key))
			json_object_set_new(patch, key, json_null());
	}
	return patch;
}

/* The result shares with the model what the patch leaves alone. NULL if the patch does not fit. */
static json_t *apply(json_t *model, json_t *patch)
{
	if (!json_is_object(patch) || (!json_is_object(model) && !json_is_array(model)))
		return json_incref(patch);

	vd_autojson *value = json_copy(model);
	const char *key = NULL;
	json_t *change = NULL;
	uint64_t index = 0;

	json_object_foreach(patch, key, change) {
		if (json_is_array(model)) {
			if (!vd_parse_u64(key, &index) ||
			    json_array_set_new(value, index,
					       apply(json_array_get(model, index), change)))
				return NULL;
		} else if (json_is_null(change)) {
			json_object_del(value, key);
		} else if (json_object_set_new(value, key,
					       apply(json_object_get(model, key), change))) {
			return NULL;
		}
	}
	return vd_steal(&value);
}

static size_t text_bytes(const json_t *json)
{
	return json_dumpb(json, NULL, 0, JSON_COMPACT);
}

struct model {
	json_t *machine; /* borrowed */
	size_t size_bytes;
};

struct models VD_ARRAY_OF(struct model);

static json_t *pack(json_t *machine, struct models *models)
{
	json_t *name = json_object_get(machine, "name");

	vd_for_each(model, models) {
		vd_autojson *patch = diff(model->machine, machine);

		json_object_del(patch, "name");
		if (name && (double)text_bytes(patch) <= NEW_KIND_SHARE * (double)model->size_bytes)
			return json_pack("{sOsOsO}", "name", name, "like",
					 json_object_get(model->machine, "name"), "except", patch);
	}
	if (name && models->count < MAX_MODELS)
		*vd_push(models) = (struct model){ machine, text_bytes(machine) };
	return json_incref(machine);
}

json_t *vd_evidence_to_json(const struct vd_evidence *evidence)
{
	if (evidence->machines.count < VD_PACKED_FROM_MACHINES)
		return vd_struct_to_json(&vd_evidence_type, evidence);

	struct vd_evidence rest = *evidence;
	vd_autoarray struct models models = { 0 };
	json_t *machines = json_array();

	/* One at a time: as JSON, a thousand whole machines would take gigabytes. */
	vd_for_each(machine, &evidence->machines) {
		vd_autojson *whole = vd_struct_to_json(&vd_machine_type, machine);

		json_array_append_new(machines, pack(whole, &models));
	}
	rest.machines.count = 0;

	json_t *json = vd_struct_to_json(&vd_evidence_type, &rest);

	json_object_set_new(json, "machines", machines);
	return json;
}

static json_t *unpack(json_t *machine, struct models *models, uint64_t *unpacked_bytes,
		      struct vd_error *err)
{
	json_t *like = json_object_get(machine, "like"),
	       *except = json_object_get(machine, "except");
	json_t *name = json_object_get(machine, "name");

	if (!like) {
		if (name && models->count < MAX_MODELS)
			*vd_push(models) = (struct model){ machine, text_bytes(machine) };
		return json_incref(machine);
	}
	vd_for_each(model, models) {
		if (!json_equal(like, json_object_get(model->machine, "name")))
			continue;
		*unpacked_bytes += model->size_bytes;
		if (*unpacked_bytes > MAX_UNPACKED_BYTES) {
			vd_error_set(err, VD_ERR_INPUT, "the machines come to over %s",
				     vd_size_text(MAX_UNPACKED_BYTES).text);
			return NULL;
		}

		json_t *whole =
			name && json_is_object(except) ? apply(model->machine, except) : NULL;

		if (whole)
			json_object_set(whole, "name", name);
		else
			vd_error_set(err, VD_ERR_INPUT,
				     "\"except\" does not fit the machine it is like");
		return whole;
	}
	vd_error_set(err, VD_ERR_INPUT, "\"like\" names no earlier machine that is written whole");
	return NULL;
}

static bool is_packed(const json_t *machines)
{
	for (size_t i = 0; i < json_array_size(machines); i++) {
		if (json_object_get(json_array_get(machines, i), "like"))
			return true;
	}
	return false;
}

struct vd_evidence *vd_evidence_from_json(const json_t *json, struct vd_error *err)
{
	const json_t *machines = json_object_get(json, "machines");

	if (!is_packed(machines))
		return vd_struct_parse(&vd_evidence_type, json, err);

	vd_autojson *rest = json_copy((json_t *)json);
	vd_autoarray struct models models = { 0 };
	uint64_t unpacked_bytes = 0;

	json_object_del(rest, "machines");

	vd_auto(vd_evidence) struct vd_evidence *evidence =
		vd_struct_parse(&vd_evidence_type, rest, err);

	for (size_t i = 0; evidence && i < json_array_size(machines); i++) {
		vd_autojson *whole =
			unpack(json_array_get(machines, i), &models, &unpacked_bytes, err);

		if (!whole || vd_struct_from_json(&vd_machine_type, vd_push(&evidence->machines),
						  whole, err)) {
			vd_error_prefix(err, "machines[%zu]", i);
			return NULL;
		}
	}
	return vd_steal(&evidence);
}
