/*
 * When bytes arrive. Each link keeps the time at which it is next free, and a slice books its share
 * of every link on its way. Queue pairs take turns, a slice each.
 *
 * These times follow from when work was posted, not from when this code runs. So a process that
 * had to wait for the CPU catches up, and the rate holds on a busy machine.
 */
#include "fabric.h"

#include <fcntl.h>
#include <math.h>
#include <stdio.h>

/* A NIC interleaves packets, so NCCL's credits, which are this small, never wait behind data. */
#define CONTROL_BYTES 1024
#define STALL_NS 100000000
#define MESSAGES_BETWEEN_STALLS 16

struct node_links {
	_Atomic uint64_t nic_free_ns[MOST_NICS];
	_Atomic uint64_t uplink_out_free_ns;
	_Atomic uint64_t uplink_in_free_ns;
};

/* One for each node. Without the relay, each process has the links to itself. */
static struct node_links *links;

static double limit_gbps(const char *name, struct port port)
{
	double gbps = port_setting(name, port);

	return gbps > 0 ? gbps : INFINITY;
}

static struct limits limits_of(struct port port)
{
	struct limits limits = { .nic_gbps = limit_gbps("VD_FAKE_NIC_GBPS", port),
				 .gpu_read_gbps = limit_gbps("VD_FAKE_GPU_READ_GBPS", port),
				 .gpu_write_gbps = limit_gbps("VD_FAKE_GPU_WRITE_GBPS", port),
				 .host_gbps = limit_gbps("VD_FAKE_HOST_GBPS", port),
				 .host_to_host_gbps = limit_gbps("VD_FAKE_HOST_TO_HOST_GBPS", port),
				 .uplink_gbps = limit_gbps("VD_FAKE_UPLINK_GBPS", port),
				 .qp_gbps = limit_gbps("VD_FAKE_QP_GBPS", port) };

	for (unsigned gpu = 0; gpu < MOST_GPUS; gpu++) {
		char name[32];

		snprintf(name, sizeof(name), "VD_FAKE_GPU%u_GBPS", gpu);
		limits.pair_gbps[gpu] = limit_gbps(name, port);
	}
	return limits;
}

static bool has_any(const struct limits *limits)
{
	for (unsigned gpu = 0; gpu < MOST_GPUS; gpu++)
		if (isfinite(limits->pair_gbps[gpu]))
			return true;
	return isfinite(limits->nic_gbps) || isfinite(limits->gpu_read_gbps) ||
	       isfinite(limits->gpu_write_gbps) || isfinite(limits->host_gbps) ||
	       isfinite(limits->host_to_host_gbps) || isfinite(limits->uplink_gbps) ||
	       isfinite(limits->qp_gbps);
}

void wire_connect(struct qp *qp)
{
	if (!links)
		links = is_relayed() ?
				shared_map("links", 0, MOST_NODES * sizeof(*links), O_CREAT) :
				zeroed(MOST_NODES, sizeof(*links));
	if (!links)
		die("cannot write in %s: %m", setting("VD_FAKE_FABRIC", ""));
	qp->near = limits_of(qp->port);
	qp->far = limits_of(qp->peer);
	qp->burst_ns = (uint64_t)(port_setting("VD_FAKE_BURST_MS", qp->port) * 1e6);
	qp->paced = is_relayed() || has_any(&qp->near) || has_any(&qp->far) || qp->stalls ||
		    has_counters(qp->port.nic);
}

static struct send *next_send(const struct qp *qp)
{
	return &qp->sends[qp->sends_sliced % qp->send_room];
}

static uint64_t ready_ns(const struct qp *qp)
{
	return MAX(qp->free_ns, next_send(qp)->posted_ns - qp->burst_ns);
}

static bool can_send(const struct qp *qp)
{
	return qp->connected && qp->paced && qp->sends_sliced < qp->sends_posted &&
	       qp->slices_sent - qp->slices_done < SLICES_IN_FLIGHT;
}

struct qp *wire_next(uint64_t time_ns)
{
	struct qp *first = NULL;

	for (struct qp *qp = all_qps(); qp; qp = qp->next)
		if (can_send(qp) && ready_ns(qp) <= time_ns &&
		    (!first || ready_ns(qp) < ready_ns(first)))
			first = qp;
	return first;
}

static uint64_t time_for_ns(uint32_t size_bytes, double gbps)
{
	return (uint64_t)(size_bytes * 8.0 / gbps);
}

/* Gives the time at which the booking ends. */
static uint64_t book(_Atomic uint64_t *free_ns, uint64_t earliest_ns, uint64_t length_ns)
{
	uint64_t was_ns = *free_ns, end_ns;

	do
		end_ns = MAX(was_ns, earliest_ns) + length_ns;
	while (!atomic_compare_exchange_weak(free_ns, &was_ns, end_ns));
	return end_ns;
}

static uint64_t book_uplink(_Atomic uint64_t *free_ns, uint64_t earliest_ns, uint32_t size_bytes,
			    double gbps)
{
	return isinf(gbps) ? earliest_ns :
			     book(free_ns, earliest_ns, time_for_ns(size_bytes, gbps));
}

/* One end of the way that the bytes take. In a read they go from the far end to the near one. */
struct end {
	struct port port;
	const struct limits *limits;
	unsigned gpu; /* as in a key */
};

static double end_gbps(struct end end, double gpu_gbps)
{
	double memory_gbps =
		end.gpu ? MIN(gpu_gbps, end.limits->pair_gbps[end.gpu - 1]) : end.limits->host_gbps;

	return MIN(end.limits->nic_gbps, memory_gbps);
}

static void book_links(struct slice *slice, uint64_t earliest_ns, struct end from, struct end to)
{
	double both_ends_gbps = from.gpu || to.gpu ? INFINITY : from.limits->host_to_host_gbps;
	double out_gbps = MIN(end_gbps(from, from.limits->gpu_read_gbps), both_ends_gbps);
	double in_gbps = end_gbps(to, to.limits->gpu_write_gbps);
	uint64_t out_ns = time_for_ns(slice->size_bytes, out_gbps);
	uint64_t in_ns = time_for_ns(slice->size_bytes, in_gbps);

	if (slice->size_bytes <= CONTROL_BYTES) {
		slice->due_ns = earliest_ns + MAX(out_ns, in_ns);
		return;
	}

	_Atomic uint64_t *nic = &links[from.port.node].nic_free_ns[from.port.nic];
	uint64_t sent_ns = book(nic, earliest_ns, out_ns), start_ns = sent_ns - out_ns;
	uint64_t left_ns = book_uplink(&links[from.port.node].uplink_out_free_ns, start_ns,
				       slice->size_bytes, from.limits->uplink_gbps);
	uint64_t entered_ns = book_uplink(&links[to.port.node].uplink_in_free_ns, start_ns,
					  slice->size_bytes, to.limits->uplink_gbps);

	slice->due_ns = MAX(MAX(sent_ns, start_ns + in_ns), MAX(left_ns, entered_ns));
	/* The network is lossless: a narrow place further on stops the port for all its flows. */
	slice->paused_ns = slice->due_ns - sent_ns;
	*nic += slice->paused_ns;
}

static void set_due_time(struct qp *qp, struct slice *slice)
{
	const struct send *send = slice->send;
	struct end near = { qp->port, &qp->near, send->local_key & KEY_GPU };
	struct end far = { qp->peer, &qp->far, send->remote_key & KEY_GPU };
	uint64_t earliest_ns = ready_ns(qp);
	uint64_t capped_ns = earliest_ns + time_for_ns(slice->size_bytes, qp->near.qp_gbps);

	if (send->opcode == IBV_WR_RDMA_READ)
		book_links(slice, earliest_ns, far, near);
	else
		book_links(slice, earliest_ns, near, far);
	slice->due_ns = MAX(slice->due_ns, capped_ns);
	if (qp->stalls && slice_is_last(slice) &&
	    (qp->sends_sliced + 1) % MESSAGES_BETWEEN_STALLS == 0)
		slice->due_ns += STALL_NS;
}

struct slice *wire_send(struct qp *qp)
{
	struct slice *slice = &qp->slices[qp->slices_sent++ % SLICES_IN_FLIGHT];
	struct send *send = next_send(qp);

	*slice = (struct slice){ .send = send,
				 .offset_bytes = qp->sliced_bytes,
				 .size_bytes =
					 MIN(send->size_bytes - qp->sliced_bytes, SLICE_BYTES) };
	set_due_time(qp, slice);
	qp->free_ns = slice->due_ns;
	qp->sliced_bytes += slice->size_bytes;
	if (slice_is_last(slice)) {
		qp->sends_sliced++;
		qp->sliced_bytes = 0;
	}
	return slice;
}

void wire_finish(struct qp *qp)
{
	const struct slice *slice = &qp->slices[qp->slices_done++ % SLICES_IN_FLIGHT];
	struct send send = *slice->send;

	if (send.opcode == IBV_WR_RDMA_READ)
		count_received(qp->port.nic, slice->size_bytes);
	else
		count_sent(qp->port.nic, slice->size_bytes, slice->paused_ns);
	if (!slice_is_last(slice))
		return;
	/* First, because whoever sees the completion may post into its place. */
	qp->sends_done++;
	if (send.signalled || send.status)
		complete_send(qp, &send);
}
