#include "base/settings.h"

#include <ctype.h>

static const struct vd_field setting_fields[] = {
	VD_FIELD(struct vd_setting, name),
	VD_FIELD(struct vd_setting, value),
	VD_FIELD(struct vd_setting, source),
	{ 0 },
};
const struct vd_type vd_setting_type = VD_TYPE(struct vd_setting, setting_fields, .key = "name");

bool vd_names_a_version(const char *name)
{
	/* UCX has real settings that end so, such as UCX_ADDRESS_VERSION. */
	if (vd_starts(name, "UCX_"))
		return vd_same(name, "UCX_VERSION");
	return vd_ends(name, "_VERSION");
}

bool vd_names_a_place(const char *name)
{
	return vd_same(name, "NCCL_HOSTID") || vd_same(name, "NCCL_COMM_ID") ||
	       vd_same(name, "NCCL_RAS_ADDR") || vd_same(name, "NCCL_DEBUG_FILE") ||
	       vd_has(name, "_DUMP_FILE");
}

const char *vd_settings_get(const struct vd_settings *settings, const char *name)
{
	const struct vd_setting *found =
		settings ? vd_list_find(&vd_setting_type, settings, name) : NULL;

	return found ? found->value : NULL;
}

void vd_settings_set(struct vd_settings *settings, const char *name, const char *value,
		     const char *source)
{
	struct vd_setting *setting = vd_list_get(&vd_setting_type, settings, name);

	vd_set(&setting->value, value);
	vd_set(&setting->source, source);
}

void vd_settings_remove(struct vd_settings *settings, const char *name)
{
	struct vd_setting *found = vd_list_find(&vd_setting_type, settings, name);

	if (!found)
		return;
	vd_struct_clear(&vd_setting_type, found);
	vd_remove(settings, (size_t)(found - settings->at));
}

void vd_settings_update(struct vd_settings *settings, const struct vd_settings *from)
{
	vd_for_each(setting, from)
		vd_settings_set(settings, setting->name, setting->value, setting->source);
}

int vd_settings_parse(struct vd_settings *settings, const char *pair, const char *source,
		      struct vd_error *err)
{
	size_t length = 0;

	while (isalnum((unsigned char)pair[length]) || pair[length] == '_')
		length++;
	if (!length || isdigit((unsigned char)*pair) || pair[length] != '=')
		return vd_fail(err, VD_ERR_USAGE, "expected NAME=VALUE, found '%s'", pair);

	vd_autofree char *name = vd_copy_n(pair, length);

	vd_settings_set(settings, name, pair + length + 1, source);
	return 0;
}

void vd_settings_clear(struct vd_settings *settings)
{
	vd_list_clear(&vd_setting_type, settings);
}
