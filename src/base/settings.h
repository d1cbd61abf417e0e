/* Environment variables as evidence. */
#ifndef VD_BASE_SETTINGS_H
#define VD_BASE_SETTINGS_H

#include "base/schema.h"

struct vd_setting {
	char *name;
	char *value;
	char *source; /* such as "--env" or "/etc/nccl.conf"; NULL for the environment */
};
VD_DECLARE(vd_setting)

struct vd_settings VD_ARRAY_OF(struct vd_setting);

/* Container images record what they hold in variables such as NCCL_VERSION, which set nothing. */
bool vd_names_a_version(const char *name);
/* These name a node, an address or an output file. They differ by design, and change no speed. */
bool vd_names_a_place(const char *name);

const char *vd_settings_get(const struct vd_settings *settings, const char *name);
void vd_settings_set(struct vd_settings *settings, const char *name, const char *value,
		     const char *source);
void vd_settings_remove(struct vd_settings *settings, const char *name);
/* Sets each of `from`, over what `settings` has. */
void vd_settings_update(struct vd_settings *settings, const struct vd_settings *from);
/* Sets from "NAME=VALUE". */
int vd_settings_parse(struct vd_settings *settings, const char *pair, const char *source,
		      struct vd_error *err);
void vd_settings_clear(struct vd_settings *settings);
#define vd_autosettings __attribute__((cleanup(vd_settings_clear)))

#endif
