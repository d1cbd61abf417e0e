/* Ways between ranks that NCCL should have had: an interface, multi-node NVLink, a ring. */
#include "base/map.h"
#include "diag/rules.h"
#include "diag/rules/shared/job_errors.h"
#include "diag/rules/shared/job_failures.h"
#include "diag/rules/shared/jobs.h"

#define RING_PATTERN 4

static void found_local(struct vd_verdict *v, const struct vd_nccl_job *job, const char *subject,
			const char *host, const char *line)
{
	struct vd_finding *f = vd_found(v, VD_SUSPECTED, subject,
					"The job failed, and NCCL uses a bridge, loopback or "
					"link-local interface, which other nodes cannot reach.");

	vd_nccl_cite(f, host, line);
	vd_nccl_cite(f, NULL, vd_nccl_failure(job)->line);
	f->loss_share = VD_NCCL_ALL_LOST;
	vd_fix(f, VD_AT_JOB,
	       "Set NCCL_SOCKET_IFNAME to the one interface that all nodes share, as in "
	       "NCCL_SOCKET_IFNAME==eth0. Inside the job, this lists them.",
	       .command = "ip -brief address");
}

/* The errors that a connection to a wrong address ends in, and those that name no cause. */
static bool may_be_a_socket_error(const struct vd_nccl_event *failure)
{
	return failure && (failure->kind == VD_NCCL_SOCKET_FAILED ||
			   vd_nccl_weight(failure) <= VD_NCCL_TELLS_OF_WARNING);
}

static bool check_interfaces(struct vd_verdict *v, const struct vd_nccl_run *run)
{
	const struct vd_nccl_job *job = run->job;
	const struct vd_nccl_event *failure = vd_nccl_failure(job);
	bool named = false;

	if (!may_be_a_socket_error(failure) || job->nodes.value == 1)
		return false;
	vd_for_each(host, &job->hosts) {
		bool data =
			host->local_socket_netdev && (!host->network || vd_nccl_uses_sockets(host));
		const char *netdev =
			data ? host->local_socket_netdev : host->local_bootstrap_netdev;

		/* Loopback is all that a job on one node needs. */
		if (!netdev || (vd_same(netdev, "lo") && !vd_nccl_crosses_nodes(job)))
			continue;
		/* A later connection may still take another interface, and then says so. */
		if (host->rings_connected && failure->kind != VD_NCCL_SOCKET_FAILED)
			continue;
		found_local(v, job, netdev, host->name,
			    data ? host->sockets_line : host->bootstrap_line);
		named = true;
	}
	if (!named && failure->kind == VD_NCCL_SOCKET_FAILED &&
	    vd_nccl_is_local_address(failure->peer) &&
	    (!vd_starts(failure->peer, "127.") || vd_nccl_crosses_nodes(job)))
		found_local(v, job, failure->peer, failure->host, NULL);
	return false;
}

/* A host that shares its NVLink domain with an earlier one; or NULL. */
static const struct vd_nccl_host *second_of_a_domain(const struct vd_nccl_job *job)
{
	vd_automap struct vd_map domains = { 0 };

	vd_for_each(host, &job->hosts) {
		if (vd_map_get(&domains, host->fabric_uuid, NULL))
			return host;
		if (host->fabric_uuid)
			vd_map_put(&domains, host->fabric_uuid, 0);
	}
	return NULL;
}

static const struct vd_nccl_host *first_tray(const struct vd_nccl_job *job)
{
	vd_for_each(host, &job->hosts) {
		if (host->fabric_uuid || vd_has(host->gpu_model, "GB200") ||
		    vd_has(host->gpu_model, "GB300"))
			return host;
	}
	return NULL;
}

/* ncclMnnvlCheck() gives up without any of these. */
static const struct vd_setting *setting_against_mnnvl(const struct vd_nccl_job *job)
{
	vd_for_each(setting, &job->settings) {
		if (vd_same(setting->value, "0") && (vd_same(setting->name, "NCCL_MNNVL_ENABLE") ||
						     vd_same(setting->name, "NCCL_CUMEM_ENABLE")))
			return setting;
		if (vd_same(setting->name, "NCCL_P2P_DISABLE") && vd_same(setting->value, "1"))
			return setting;
	}
	return NULL;
}

static bool check_mnnvl(struct vd_verdict *v, const struct vd_nccl_run *run)
{
	const struct vd_nccl_job *job = run->job;
	const struct vd_nccl_host *shared =
		vd_is_false(job->mnnvl) ? second_of_a_domain(job) : NULL;
	const struct vd_nccl_host *tray = shared ? shared : first_tray(job);
	const struct vd_setting *setting = setting_against_mnnvl(job);

	/* vmdiag's own runs turn it off, to measure the NICs. */
	if (v->model->evidence->sweeps.count &&
	    vd_nccl_is_set(&job->settings, "NCCL_MNNVL_ENABLE", "0"))
		return false;
	if (!tray || vd_is_true(job->mnnvl) || !vd_nccl_crosses_nodes(job) || (!shared && !setting))
		return job->mnnvl.known;

	struct vd_finding *f =
		shared ? vd_found(v, VD_OBSERVED, run->file,
				  "Nodes of one NVLink domain talk over their NICs, at about a "
				  "quarter of NVLink's rate.") :
			 vd_found(v, VD_SUSPECTED, run->file,
				  "A setting turns off NVLink between nodes. If they are trays of "
				  "one domain, their NICs give about a quarter of its rate.");

	vd_nccl_cite(f, tray->name, tray->fabric_line);
	if (!setting) {
		vd_fix(f, VD_AT_HOST,
		       "Run IMEX on every node of the domain, and give the job a channel in "
		       "/dev/nvidia-caps-imex-channels.",
		       .command = "nvidia-imex-ctl -N");
		return true;
	}
	vd_cite(f, "%s", vd_or(setting->source, setting->name));
	vd_nccl_advise_unset(f, "Let NCCL use NVLink between the nodes. That takes IMEX on each.",
			     setting->name, setting->value);
	return true;
}

static bool check_search(struct vd_verdict *v, const struct vd_nccl_run *run)
{
	static const struct vd_remedy remedies[] = {
		{ VD_AT_JOB,
		  "Inside the job, see what NCCL is shown. Each rank needs all the GPUs and NICs "
		  "of its node, and a topology file that fits them.",
		  "vmdiag topo" },
		{ VD_AT_JOB,
		  "If the speed returns with this, the search fails on paths through another GPU's "
		  "NIC: try a later NCCL.",
		  .setting = "NCCL_PXN_DISABLE=1", .workaround = true },
	};
	const struct vd_nccl_job *job = run->job;
	bool planned = false;

	vd_for_each(event, &job->events) {
		if (event->kind != VD_NCCL_SEARCH_FAILED)
			continue;

		bool unused = event->status != RING_PATTERN && vd_same(run->algorithm, "Ring");
		bool harmless = unused || job->ranks.value == 1 || vd_nccl_at_ceiling(run);
		struct vd_finding *f =
			vd_found_as(v, harmless ? VD_NOTE : VD_WARNING, VD_OBSERVED, event->host,
				    "NCCL found no path for its rings or trees, and fell back to a "
				    "single channel.");

		vd_nccl_cite(f, event->host, event->line);
		for (size_t i = 0; i < VD_COUNT(remedies); i++)
			vd_job_advise(f, job, &remedies[i]);
	}
	vd_for_each(host, &job->hosts)
		planned |= host->rings != NULL;
	return planned;
}

const struct vd_cause vd_job_paths_causes[] = {
	{
		.cause = VD_SOCKET_INTERFACE_WRONG,
		.id = "socket-interface-wrong",
		.severity = VD_ERROR,
		.usual_loss = 1,
		.steps = VD_NO_STEPS,
		.leads_to = { VD_JOB_FAILED },
		.title = "NCCL has no interface that the other nodes reach",
		.meaning =
			"The ranks find each other over TCP, also when their data goes over RDMA.",
		.look_alike = "A bridge or a link-local interface in the list of a job that ran.",
		.confirm = "From another node, ping the address on the log's 'Bootstrap' line.",
		.fix = "Set NCCL_SOCKET_IFNAME to an interface that all nodes share.",
		.rules = VD_RULES({ VD_RULES_NCCL, .run = check_interfaces },
				  { VD_RULES_NCCL, .whole = vd_check_job_errors }),
	},
	{
		.cause = VD_MNNVL_OFF,
		.id = "mnnvl-off",
		.severity = VD_WARNING,
		.usual_loss = 0.75,
		.steps = VD_NO_STEPS,
		.title = "NVLink between nodes is not used",
		.meaning = "GPUs of one multi-node NVLink domain talk over their NICs, at about a "
			   "quarter of the rate.",
		.look_alike = "Trays of different domains.",
		.confirm = "The log says 'MNNVL 0', and nvidia-smi -q shows one cluster UUID and "
			   "clique on the nodes.",
		.fix = "Unset NCCL_MNNVL_ENABLE and NCCL_CUMEM_ENABLE. Run IMEX, and give the job "
		       "an IMEX channel.",
		.needs = "needs a log with NCCL_DEBUG=INFO from NCCL 2.20 or later",
		.rules = VD_RULES({ VD_RULES_NCCL, .run = check_mnnvl },
				  { VD_RULES_NCCL, .whole = vd_report_job_errors }),
	},
	{
		.cause = VD_GRAPH_SEARCH_FAILED,
		.id = "graph-search-failed",
		.severity = VD_WARNING,
		.usual_loss = 0.8,
		.steps = VD_NO_STEPS,
		.title = "NCCL found no path through the topology",
		.meaning = "It falls back to a single channel, whatever the hardware could carry.",
		.look_alike = "A pattern that the job does not use.",
		.confirm =
			"The log says 'Could not find a path for pattern'. Try NCCL_PXN_DISABLE=1.",
		.fix = "Correct the topology file, and give each rank all the GPUs and NICs of its "
		       "node.",
		.needs = "needs a log with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,GRAPH,NET",
		.rules = VD_RULES({ VD_RULES_NCCL, .run = check_search }),
	},
	{ 0 },
};
