#include "support/check.h"

#include "base/settings.h"

struct sample {
	char *name;
	unsigned lanes;
	uint64_t count;
	struct vd_real rate;
	struct vd_bool up;
	enum vd_role role;
	struct vd_strings tags;
	struct vd_settings settings, by_name;
};

static const struct vd_field sample_fields[] = {
	VD_FIELD(struct sample, name),
	VD_FIELD(struct sample, lanes),
	VD_FIELD(struct sample, count),
	VD_FIELD(struct sample, rate),
	VD_FIELD(struct sample, up),
	VD_ENUM(struct sample, role, vd_role_names),
	VD_FIELD(struct sample, tags),
	VD_LIST(struct sample, settings, vd_setting_type),
	VD_KEYED(struct sample, by_name, vd_setting_type),
	{ 0 },
};
const struct vd_type sample_type = VD_TYPE(struct sample, sample_fields);
VD_DECLARE(sample)

static struct sample *parse(const char *text, struct vd_error *err)
{
	vd_autojson *json = json_loads(text, 0, NULL);

	require(json);
	return vd_struct_parse(&sample_type, json, err);
}

static void assert_written_as(const struct sample *sample, const char *text)
{
	vd_autojson *json = vd_struct_to_json(&sample_type, sample);
	vd_autofree char *written = json_dumps(json, JSON_COMPACT);

	assert_string_equal(written, text);
}

TEST(a_struct_survives_json_and_a_copy)
{
	const char *text = "{\"name\":\"a\",\"lanes\":16,\"count\":\"18446744073709551615\","
			   "\"rate\":0.0,\"up\":false,\"role\":\"guest\",\"tags\":[\"x\",\"x\"],"
			   "\"settings\":[{\"name\":\"A\",\"value\":\"1\"}],"
			   "\"by_name\":{\"B\":{\"value\":\"2\"}}}";
	vd_auto(sample) struct sample *sample = parse(text, NULL);
	vd_auto(sample) struct sample *copy = vd_struct_clone(&sample_type, sample);

	assert_written_as(copy, text);
}

TEST(unknown_facts_are_absent_and_unknown_keys_ignored)
{
	vd_auto(sample) struct sample *sample = parse("{\"later\":1,\"role\":\"new\"}", NULL);

	assert_written_as(sample, "{\"lanes\":0,\"count\":0}");
}

TEST(a_wrong_type_is_named_by_its_path)
{
	struct vd_error err;

	assert_null(parse("{\"settings\":[{\"name\":\"A\"},{\"name\":\"B\",\"value\":7}]}", &err));
	assert_string_equal(err.message, "settings[1].value: expected a string");
	assert_null(parse("{\"settings\":[{}]}", &err));
	assert_string_equal(err.message, "settings[0].name: expected a string");
	assert_null(parse("{\"lanes\":-1}", &err));
	assert_has(err.message, "lanes: expected a number from 0");
}

TEST(merging_fills_only_what_is_unknown)
{
	vd_auto(sample) struct sample *into =
		parse("{\"up\":false,\"tags\":[\"x\"],\"settings\":[{\"name\":\"A\"}]}", NULL);
	vd_auto(sample) struct sample *from =
		parse("{\"up\":true,\"rate\":2,\"tags\":[\"x\",\"y\"],"
		      "\"settings\":[{\"name\":\"B\"},{\"name\":\"A\",\"value\":\"1\"}]}",
		      NULL);

	vd_struct_merge(&sample_type, into, from);
	assert_written_as(into, "{\"lanes\":0,\"count\":0,\"rate\":2.0,\"up\":false,"
				"\"tags\":[\"x\",\"y\"],\"settings\":[{\"name\":\"A\","
				"\"value\":\"1\"},{\"name\":\"B\"}]}");
}

TEST(text_that_is_not_utf8_is_kept_readable)
{
	struct sample sample = { .name = "a\xff" };

	assert_written_as(&sample, "{\"name\":\"a\xef\xbf\xbd\",\"lanes\":0,\"count\":0}");
}

RUN_TESTS(T(a_struct_survives_json_and_a_copy),
	  T(unknown_facts_are_absent_and_unknown_keys_ignored),
	  T(a_wrong_type_is_named_by_its_path), T(merging_fills_only_what_is_unknown),
	  T(text_that_is_not_utf8_is_kept_readable))
