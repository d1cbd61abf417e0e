#include "cli/proven.h"

#include "base/clock.h"
#include "base/file.h"
#include "diag/trials.h"
#include "reports/trials.h"
#include "run/check_fixes.h"

#include <unistd.h>

static char *whole_path(const char *path)
{
	vd_autofree char *here = get_current_dir_name();

	return *path == '/' || !here ? vd_copy(path) : vd_format("%s/%s", here, path);
}

/* What an incomplete run proves is put beside the file that was asked for. */
static const char *last_written(const struct vd_call *call)
{
	return call->written.at[call->written.count - 1];
}

/* Nodes whose trees differ each get a file of their own, with the node's name in its name. */
static int save_topologies(struct vd_call *call, const struct vd_sweep *sweep, const char *path,
			   struct vd_error *err)
{
	vd_autosettings struct vd_settings files = { 0 };

	if (vd_repaired_files(call->evidence, NULL, &sweep->nodes, &files, err))
		return -1;
	vd_for_each(file, &files) {
		vd_autofree char *node = vd_copy(file->name);

		for (char *slash = node; (slash = strchr(slash, '/'));)
			*slash = '-';

		vd_autofree char *own = *node ? vd_path_tagged(path, node) : vd_copy(path);

		if (vd_call_write_file(call, own, VD_CONTENT_REPAIR, file->value, err))
			return -1;
	}
	call->evidence->repaired_file = vd_copy(*files.at->name ? path : last_written(call));
	vd_strings_addf(&call->last_words,
			*files.at->name ?
				"The nodes' topologies differ. Copy each node's own file to %s "
				"on that node." :
				"Every node needs the topology file %s.",
			call->evidence->repaired_file);
	return 0;
}

int vd_call_save_proven(struct vd_call *call, const char *conf, const char *topo_file,
			struct vd_error *err)
{
	vd_auto(vd_sweep_view) struct vd_sweep_view *sweeps = vd_sweep_view_new(call->evidence);
	vd_auto(vd_trials_view) struct vd_trials_view *view =
		vd_trials_view_new(call->evidence, sweeps);

	if (topo_file)
		call->evidence->repaired_file = whole_path(topo_file);
	if (!view->proven_settings.count) {
		if (conf)
			vd_strings_addf(&call->last_words,
					"No setting was proven, so %s was not written.", conf);
		return 0;
	}

	vd_autofree char *stamp = vd_time_stamp();
	vd_autofree char *path = conf ? vd_copy(conf) : vd_format("check-%s.conf", stamp);
	vd_autofree char *beside = vd_format(
		"%.*s.topo.xml", (int)(strlen(path) - strlen(vd_path_ending(path))), path);
	vd_autofree char *topology = whole_path(beside);

	if (!topo_file &&
	    vd_same(vd_settings_get(&view->proven_settings, "NCCL_TOPO_FILE"), VD_REPAIRED_FILE) &&
	    save_topologies(call, view->first, topology, err))
		return -1;

	vd_autofree char *text = vd_report_trials_conf(view, call->evidence->repaired_file);

	if (vd_call_write_file(call, path, VD_CONTENT_CONF, text, err))
		return -1;

	vd_autofree char *whole = whole_path(last_written(call));

	vd_strings_addf(
		&call->last_words,
		"The proven settings are in %s. Give it to jobs as NCCL_CONF_FILE (from NCCL "
		"2.23), or as ~/.nccl.conf.",
		whole);
	return 0;
}
