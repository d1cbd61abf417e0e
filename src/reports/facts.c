#include "reports/facts.h"

#define UNKNOWN "not known"
#define MOST_HOSTS 8
/* A wider table fits no page. */
#define MOST_COLUMNS 16

static const char *yes_or_no(struct vd_bool fact)
{
	return !fact.known ? UNKNOWN : fact.value ? "yes" : "no";
}

/* What a job really loaded counts for more than what this machine would. */
static char *nccl_versions(const struct vd_evidence *evidence)
{
	vd_autostrings struct vd_strings versions = { 0 };

	vd_for_each(job, &evidence->nccl_jobs) {
		if (job->version)
			vd_strings_add_once(&versions, job->version);
	}
	if (versions.count)
		return vd_strings_join(&versions, ", ");
	if (evidence->roster && evidence->roster->nccl_versions.count)
		return vd_format("%s is installed", evidence->roster->nccl_versions.at->version);
	return vd_copy(UNKNOWN);
}

static void report_versions(struct vd_term *term, const struct vd_result *result,
			    const struct vd_host *host)
{
	static const struct vd_node_facts nothing;
	const struct vd_node_facts *node = host->machine->node ? host->machine->node : &nothing;
	const struct vd_gpu_facts *gpu = host->machine->gpu;
	vd_autofree char *nccl = nccl_versions(result->evidence);

	vd_term_heading(term, "Versions");
	vd_term_item(term, 2, "NCCL:", "%s", nccl);
	vd_term_item(
		term, 2, "GPU driver:", "%s%s%s",
		vd_or(node->gpu_driver_version, vd_or(gpu ? gpu->driver_version : NULL, UNKNOWN)),
		node->gpu_driver_flavour ? ", " : "", vd_or(node->gpu_driver_flavour, ""));
	vd_term_item(term, 2, "GPUDirect RDMA:",
		     "peermem is loaded: %s; the GPU's driver offers dma-buf: %s",
		     yes_or_no(node->peermem), yes_or_no(node->dmabuf));
	vd_term_item(term, 2, "Kernel:", "%s %s", vd_or(node->kernel_release, UNKNOWN),
		     vd_or(node->kernel_cmdline, ""));
	vd_term_item(term, 2, "Machine:", "%s%s%s", vd_or(node->product, UNKNOWN),
		     host->role ? ", " : "", vd_role_names[host->role]);
	vd_term_item(term, 2, "CPU:", "%s", vd_or(node->cpu_model, UNKNOWN));
	if (node->numa_nodes.count)
		vd_term_item(term, 2, "NUMA nodes:", "%zu", node->numa_nodes.count);
}

static void report_nics(struct vd_term *term, const struct vd_host *host)
{
	vd_autotable struct vd_table table = { .align = "lllrrll" };

	vd_term_heading(term, "NICs");
	vd_table_header(&table, "Port", "Use", "Link", "Gb/s", "MTU", "Firmware", "Board");
	vd_for_each(nic, &host->ports) {
		const struct vd_port *port = nic->port;

		vd_table_cell(&table, VD_PLAIN, "%s%s", port->name,
			      vd_is_true(port->is_vf) ? " (VF)" : "");
		vd_table_cell(&table, VD_PLAIN, "%s", vd_nic_use_names[nic->use]);
		vd_table_cell(&table, VD_PLAIN, "%s %s", vd_link_layer_names[port->link_layer],
			      vd_port_state_name(port->state));
		vd_table_number(&table, port->rate_gbps, "");
		vd_table_count(&table, VD_PLAIN, port->mtu_bytes, "");
		vd_table_cell(&table, VD_PLAIN, "%s", vd_or(port->firmware, "-"));
		vd_table_cell(&table, VD_PLAIN, "%s", vd_or(port->board_id, "-"));
	}
	if (host->ports.count)
		vd_term_table(term, 2, &table);
	else
		vd_term_text(term, 2, VD_PLAIN, "This machine shows no RDMA port.");
}

/* The distances are those of `nvidia-smi topo -m`. */
static void report_gpus(struct vd_term *term, const struct vd_host *host)
{
	size_t columns = VD_MIN(host->ports.count, MOST_COLUMNS);
	char align[MOST_COLUMNS + 3] = "";
	vd_autotable struct vd_table table = { .align = memset(align, 'l', columns + 2) };

	vd_term_heading(term, "GPUs and topology");
	vd_table_header(&table, "GPU", "Model");
	for (size_t i = 0; i < columns; i++)
		vd_table_cell(&table, VD_BOLD, "%s", host->ports.at[i].port->name);
	vd_for_each(gpu, &host->gpus) {
		vd_table_cell(&table, VD_PLAIN, "%s", gpu->name);
		vd_table_cell(&table, VD_PLAIN, "%s",
			      vd_or(gpu->info ? gpu->info->name : NULL, "-"));
		for (size_t i = 0; i < columns; i++) {
			enum vd_distance distance = vd_distance(host, gpu, &host->ports.at[i]);

			vd_table_cell(&table, VD_PLAIN, "%s",
				      distance ? vd_distance_names[distance] : "-");
		}
	}
	if (host->gpus.count)
		vd_term_table(term, 2, &table);
	else
		vd_term_text(term, 2, VD_PLAIN, "This machine shows no GPU.");
}

static void report_settings(struct vd_term *term, const struct vd_result *result,
			    const struct vd_host *host)
{
	vd_autosettings struct vd_settings settings = { 0 };

	if (host->machine->node)
		vd_settings_update(&settings, &host->machine->node->settings);
	vd_for_each(job, &result->evidence->nccl_jobs)
		vd_settings_update(&settings, &job->settings);
	vd_term_heading(term, "Settings");
	vd_for_each(setting, &settings)
		vd_term_item(term, 2, "-", "%s=%s", setting->name, vd_or(setting->value, ""));
	if (!settings.count)
		vd_term_text(term, 2, VD_PLAIN, "No variable of NCCL, UCX or CUDA is set.");
}

static void add_host_row(struct vd_table *table, const struct vd_nccl_host *host)
{
	const struct vd_nccl_channels *channels = &host->channels;
	vd_autostrings struct vd_strings nics = { 0 };

	vd_for_each(nic, &host->nics) {
		if (vd_nccl_channel_count(&nic->channels))
			vd_strings_add(&nics, nic->name);
	}

	vd_autofree char *used = vd_strings_join(&nics, " ");

	vd_table_cell(table, VD_PLAIN, "%s", vd_or(host->name, "-"));
	vd_table_cell(table, VD_PLAIN, "%s", vd_or(host->network, "-"));
	vd_table_cell(table, VD_PLAIN, "%s", *used ? used : "-");
	vd_table_cell(table, VD_PLAIN, "%u", channels->gdr_sends + channels->gdr_receives);
	vd_table_cell(table, VD_PLAIN, "%u", channels->staged_sends + channels->staged_receives);
	vd_table_cell(table, VD_PLAIN, "%u", host->p2p_channels);
	vd_table_cell(table, VD_PLAIN, "%u", host->shm_channels);
}

static void report_channels(struct vd_term *term, const struct vd_nccl_job *job)
{
	vd_autotable struct vd_table table = { .align = "lllrrrr" };

	vd_table_header(&table, "Host", "Network", "NICs", "GPUDirect", "Via host", "P2P", "SHM");
	for (size_t i = 0; i < VD_MIN(job->hosts.count, MOST_HOSTS); i++)
		add_host_row(&table, &job->hosts.at[i]);
	if (job->coll_channels)
		vd_term_text(term, 2, VD_PLAIN, "Collectives use %u channels.", job->coll_channels);
	vd_term_text(term, 2, VD_PLAIN, "The connections in the log, by their kind:");
	vd_term_table(term, 2, &table);
	if (job->hosts.count > MOST_HOSTS)
		vd_term_text(term, 2, VD_DIM, "The archive has %zu more hosts.",
			     job->hosts.count - MOST_HOSTS);
}

void vd_report_facts(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_host *host = result->model->hosts.at;
	bool logged = false;

	if (!result->model->hosts.count)
		return;
	report_versions(term, result, host);
	report_gpus(term, host);
	report_nics(term, host);
	report_settings(term, result, host);
	vd_term_heading(term, "Channels");
	vd_for_each(job, &result->evidence->nccl_jobs) {
		if (job->has_log)
			report_channels(term, job);
		logged |= job->has_log;
	}
	if (!logged)
		vd_term_text(
			term, 2, VD_PLAIN,
			"Only NCCL's log shows them, which `vmdiag report -- COMMAND` records.");
}
