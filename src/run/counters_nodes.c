/* Counters on many nodes: the leader's side of run/jobs/counters.c. */
#include "run/counters.h"

#include "base/clock.h"
#include "run/capture.h"

#include <signal.h>

#define REQUEST_TIMEOUT_MS 60000
#define POLL_S 0.2
/* After Ctrl-C the commands get this long to end, and are then killed with their workers. */
#define GRACE_S 3.0

struct node {
	struct vd_worker *worker; /* NULL once the node has failed */
	bool running;
	int status;
};

struct fleet {
	struct vd_cluster *cluster;
	const struct vd_counters_plan *plan;
	struct vd_evidence *evidence;
	VD_ARRAY(struct node) nodes;
	bool interrupted, more_output;
};

static size_t index_of(const struct fleet *fleet, const struct node *node)
{
	return (size_t)(node - fleet->nodes.at);
}

static const char *name_of(const struct fleet *fleet, const struct node *node)
{
	return vd_cluster_name(fleet->cluster, index_of(fleet, node));
}

static void drop(struct fleet *fleet, struct node *node, struct vd_error *why)
{
	vd_error_prefix(why, "reading counters");
	vd_cluster_give_up(fleet->cluster, index_of(fleet, node), why);
	vd_worker_free(vd_steal(&node->worker));
	if (node->running)
		node->status = VD_CANNOT_RUN_STATUS;
	node->running = false;
}

/* Ctrl-C ends the series, and must not lose what was recorded. */
static void note_interrupt(struct fleet *fleet)
{
	fleet->interrupted = true;
	vd_cluster_finish_up(fleet->cluster);
}

typedef void take_fn(struct fleet *fleet, struct node *node, const json_t *reply,
		     struct vd_error *why);

static void ask_all(struct fleet *fleet, const char *verb, json_t *request, bool only_running,
		    take_fn *take)
{
	struct vd_error why = { 0 };

	vd_for_each(node, &fleet->nodes) {
		if (node->worker && (node->running || !only_running))
			vd_worker_send(node->worker, verb, json_incref(request),
				       REQUEST_TIMEOUT_MS);
	}
	json_decref(request);
	if (vd_cluster_wait(fleet->cluster, &why))
		note_interrupt(fleet);
	vd_for_each(node, &fleet->nodes) {
		if (!node->worker || (!node->running && only_running))
			continue;

		vd_autojson *reply = vd_worker_reply(node->worker, &why);

		if (!reply && (!vd_worker_alive(node->worker) || !take))
			drop(fleet, node, &why);
		else if (take)
			take(fleet, node, reply, &why);
	}
}

static void take_launch(struct fleet *fleet, struct node *node, const json_t *reply,
			struct vd_error *why)
{
	node->running = reply;
	if (reply)
		return;
	node->status = VD_CANNOT_RUN_STATUS;
	fleet->plan->show_output(name_of(fleet, node), why->message, true, fleet->plan->data);
}

static void pass_on(struct fleet *fleet, struct node *node, const json_t *text, bool is_error)
{
	for (const char *line = json_string_value(text); line && *line;) {
		vd_autofree char *copy = vd_copy_n(line, strcspn(line, "\n"));

		fleet->plan->show_output(name_of(fleet, node), copy, is_error, fleet->plan->data);
		line = vd_after(line, "\n");
	}
}

static void take_poll(struct fleet *fleet, struct node *node, const json_t *reply,
		      struct vd_error *why)
{
	const json_t *status = json_object_get(reply, "status");

	if (!reply) {
		drop(fleet, node, why);
		return;
	}
	pass_on(fleet, node, json_object_get(reply, "out"), false);
	pass_on(fleet, node, json_object_get(reply, "errors"), true);
	fleet->more_output |= json_is_true(json_object_get(reply, "more"));
	node->running = !status;
	node->status = (int)(json_integer_value(status) & 0xff);
}

static void take_series(struct fleet *fleet, struct node *node, const json_t *reply,
			struct vd_error *why)
{
	struct vd_counter_facts *facts =
		reply ? vd_struct_parse(&vd_counter_facts_type, reply, why) : NULL;

	if (!facts) {
		drop(fleet, node, why);
		return;
	}

	struct vd_machine *machine = vd_machine_get(fleet->evidence, name_of(fleet, node));

	vd_counter_facts_free(machine->counters);
	machine->counters = facts;
}

static bool any_running(const struct fleet *fleet)
{
	vd_for_each(node, &fleet->nodes) {
		if (node->running)
			return true;
	}
	return false;
}

static void pause_for(struct fleet *fleet, double seconds)
{
	if (vd_cluster_sleep(fleet->cluster, seconds, NULL))
		note_interrupt(fleet);
}

static void run_command(struct fleet *fleet)
{
	json_t *words = json_array();
	double deadline_s = 0;

	vd_for_each(word, fleet->plan->command)
		json_array_append_new(words, vd_json_string(*word));
	ask_all(fleet, "counters.launch", json_pack("{so}", "command", words), false, take_launch);
	while (any_running(fleet) && (!deadline_s || vd_now_s() < deadline_s)) {
		bool interrupt = fleet->interrupted && !deadline_s;

		if (interrupt)
			deadline_s = vd_now_s() + GRACE_S;
		fleet->more_output = false;
		ask_all(fleet, "counters.poll", json_pack("{sb}", "interrupt", interrupt), true,
			take_poll);
		if (any_running(fleet) && !fleet->more_output)
			pause_for(fleet, POLL_S);
	}
	vd_for_each(node, &fleet->nodes) {
		if (node->running)
			node->status = vd_command_status(SIGKILL);
		node->running = false;
	}
}

static void wait_out(struct fleet *fleet)
{
	double seconds = fleet->plan->seconds, start_s = vd_now_s();
	size_t count = vd_cluster_alive_count(fleet->cluster);

	if (!seconds)
		vd_notice(fleet->plan->progress, "Reading counters on %zu node%s until Ctrl-C.",
			  count, vd_plural(count));
	while (!fleet->interrupted && (!seconds || vd_now_s() < start_s + seconds)) {
		vd_progress(fleet->plan->progress, "reading counters: %.0f s",
			    vd_now_s() - start_s);
		pause_for(fleet, seconds ? VD_MIN(start_s + seconds - vd_now_s(), 1) : 1);
	}
}

static bool has_nics(const struct vd_evidence *evidence)
{
	vd_for_each(machine, &evidence->machines) {
		if (machine->ports &&
		    (machine->ports->ports.count || machine->ports->netdevs.count))
			return true;
	}
	return false;
}

static int first_failure(const struct fleet *fleet)
{
	vd_autostrings struct vd_strings failures = { 0 };
	int status = 0;

	vd_for_each(node, &fleet->nodes) {
		if (!node->status)
			continue;
		status = status ? status : node->status;
		vd_strings_addf(&failures, "%s (status %d)", name_of(fleet, node), node->status);
	}

	vd_autofree char *list = vd_strings_brief(&failures, 8);

	if (status)
		vd_notice(fleet->plan->progress, "The command failed on %s.", list);
	return status;
}

int vd_counters_on_nodes(struct vd_cluster *cluster, const struct vd_counters_plan *plan,
			 struct vd_evidence *evidence, struct vd_error *err)
{
	struct fleet fleet = { cluster, plan, evidence };

	if (vd_capture(cluster, evidence, VD_COLLECT_NODE | VD_COLLECT_PORTS, err))
		return -1;
	if (!has_nics(evidence)) {
		vd_evidence_skip(
			evidence, VD_COUNTERS_STEP, true,
			"no node has an RDMA device in /sys/class/infiniband; load the NIC's "
			"RDMA driver, such as mlx5_ib");
		if (!plan->command->count)
			return 0;
	}
	for (size_t i = 0; i < vd_cluster_size(cluster); i++)
		vd_push(&fleet.nodes)->worker =
			vd_cluster_alive(cluster, i) ? vd_worker_new(cluster, i, NULL) : NULL;
	ask_all(&fleet, "counters.start", NULL, false, NULL);
	if (!plan->command->count)
		wait_out(&fleet);
	else if (!fleet.interrupted)
		run_command(&fleet);
	ask_all(&fleet, "counters.stop", NULL, false, take_series);

	int status = first_failure(&fleet);

	vd_for_each(node, &fleet.nodes)
		vd_worker_free(node->worker);
	free(fleet.nodes.at);
	return status;
}
