/*
 * What two agents under one srun say to their leader. No process starts, and nothing is sent.
 *
 * A line of the input that starts "0{" or "1{" is framed as that node's message, since a mutation
 * would never get a checksum right. Any other line arrives as it is.
 */
#include "fuzz.h"

#include "cluster/leader.h"
#include "version.h"

#include <stdio.h>
#include <unistd.h>

#define NODES 2

static void add_framed(struct vd_buffer *heard, struct vd_wire_sender *sender, json_t *message)
{
	vd_autoclose int fd = fuzz_file("", 0);
	struct vd_outbox outbox = { 0 };
	char line[VD_WIRE_LINE_BYTES + 1];

	if (vd_same(vd_wire_text(message, "version"), "this"))
		json_object_set_new(message, "version", json_string(VD_VERSION));
	vd_wire_send(sender, message, &outbox);
	vd_outbox_flush(&outbox, fd);
	lseek(fd, 0, SEEK_SET);

	FILE *lines = fdopen(dup(fd), "r");

	while (fgets(line, sizeof(line), lines))
		vd_buffer_addf(heard, "%u: %s", sender->node, line);
	fclose(lines);
}

static int as_srun_prints(const char *bytes, size_t size_bytes)
{
	struct vd_wire_sender senders[NODES] = { { VD_WIRE_UP, 0 }, { VD_WIRE_UP, 1 } };
	vd_autobuffer struct vd_buffer heard = { 0 };

	for (size_t at = 0, length; at < size_bytes; at += length) {
		const char *line = bytes + at, *end = memchr(line, '\n', size_bytes - at);

		length = end ? (size_t)(end - line) + 1 : size_bytes - at;

		json_t *message = *line == '0' || *line == '1' ?
					  json_loadb(line + 1, length - 1, 0, NULL) :
					  NULL;

		if (message)
			add_framed(&heard, &senders[*line - '0'], message);
		else
			vd_buffer_add(&heard, line, length);
	}
	return fuzz_file(vd_or(heard.bytes, ""), heard.size_bytes);
}

static void lay_out(struct vd_cluster *cluster)
{
	struct vd_link *link = cluster->links;

	TAILQ_INIT(&cluster->answers);
	/* Else each run would pack this whole program. */
	vd_settings_set(&cluster->packed_files, "vmdiag", "\n", NULL);
	*link = (struct vd_link){ cluster, cluster->nodes, NODES };
	link->input = link->output = link->errors = (struct vd_tap){ link, -1 };
	link->to_all = (struct vd_wire_sender){ VD_WIRE_DOWN, VD_WIRE_ALL_NODES };
	for (uint32_t i = 0; i < NODES; i++) {
		cluster->nodes[i] = (struct vd_node){ cluster, link, VD_NODE_STARTING,
						      .record.name = vd_format("task%u", i),
						      .sender = { VD_WIRE_DOWN, i } };
	}
}

/* A reply is taken for a machine's facts, as `capture` takes it. */
static bool take_reply(struct vd_worker *worker, struct vd_evidence *evidence)
{
	vd_autojson *reply = vd_worker_pending(worker) ? NULL : vd_worker_reply(worker, NULL);
	vd_auto(vd_machine) struct vd_machine *facts =
		reply ? vd_struct_parse(&vd_machine_type, reply, NULL) : NULL;

	if (facts)
		vd_struct_merge(&vd_machine_type,
				vd_machine_get(evidence, worker->node->record.name), facts);
	return facts;
}

bool fuzz_messages(const char *bytes, size_t size_bytes)
{
	vd_auto(vd_evidence) struct vd_evidence *evidence = vd_new(struct vd_evidence);
	struct vd_launcher launcher = { .kind = VD_LAUNCH_SLURM };
	struct vd_node nodes[NODES];
	struct vd_worker *workers[NODES];
	struct vd_link link;
	struct vd_cluster cluster = { .launcher = &launcher,
				      .nodes = nodes,
				      .links = &link,
				      .node_count = NODES,
				      .link_count = 1,
				      .in_state[VD_NODE_STARTING] = NODES,
				      .epoll_fd = -1 };
	bool taken = false;

	lay_out(&cluster);
	vd_cluster_record(&cluster, vd_ensure(evidence->roster));
	for (size_t i = 0; i < NODES; i++) {
		workers[i] = vd_worker_new(&cluster, i, NULL);
		vd_worker_send(workers[i], "capture", NULL, 0);
	}
	/* Both streams are heard alike, and the end of this one does not look for a process. */
	link.errors.fd = as_srun_prints(bytes, size_bytes);
	while (link.errors.fd >= 0)
		vd_link_serve(&link.errors);
	for (size_t i = 0; i < NODES; i++) {
		taken |= take_reply(workers[i], evidence);
		vd_node_clear(&nodes[i]);
	}
	vd_link_clear(&link);
	vd_list_clear(&vd_setting_type, &cluster.packed_files);
	fuzz_verdict(evidence, size_bytes);
	return taken;
}
