#include "rdma/cm.h"

#include "base/clock.h"
#include "base/library.h"

#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#define RESOLVE_TIMEOUT_MS 2000
/* Since the last event. The kernel's own retries of a handshake would take over a minute. */
#define PATIENCE_MS 4000

struct cm_calls {
	struct rdma_event_channel *(*rdma_create_event_channel)(void);
	void (*rdma_destroy_event_channel)(struct rdma_event_channel *channel);
	int (*rdma_create_id)(struct rdma_event_channel *channel, struct rdma_cm_id **id,
			      void *context, enum rdma_port_space space);
	int (*rdma_destroy_id)(struct rdma_cm_id *id);
	int (*rdma_bind_addr)(struct rdma_cm_id *id, struct sockaddr *address);
	int (*rdma_listen)(struct rdma_cm_id *id, int backlog);
	__be16 (*rdma_get_src_port)(struct rdma_cm_id *id);
	int (*rdma_set_option)(struct rdma_cm_id *id, int level, int name, void *value,
			       size_t size);
	int (*rdma_resolve_addr)(struct rdma_cm_id *id, struct sockaddr *from, struct sockaddr *to,
				 int timeout_ms);
	int (*rdma_resolve_route)(struct rdma_cm_id *id, int timeout_ms);
	int (*rdma_connect)(struct rdma_cm_id *id, struct rdma_conn_param *offer);
	int (*rdma_accept)(struct rdma_cm_id *id, struct rdma_conn_param *offer);
	int (*rdma_establish)(struct rdma_cm_id *id);
	int (*rdma_init_qp_attr)(struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask);
	int (*rdma_get_cm_event)(struct rdma_event_channel *channel, struct rdma_cm_event **event);
	int (*rdma_ack_cm_event)(struct rdma_cm_event *event);
	const char *(*rdma_event_str)(enum rdma_cm_event_type event);
};

static const struct vd_symbol symbols[] = {
	VD_SYMBOL(struct cm_calls, rdma_create_event_channel),
	VD_SYMBOL(struct cm_calls, rdma_destroy_event_channel),
	VD_SYMBOL(struct cm_calls, rdma_create_id),
	VD_SYMBOL(struct cm_calls, rdma_destroy_id),
	VD_SYMBOL(struct cm_calls, rdma_bind_addr),
	VD_SYMBOL(struct cm_calls, rdma_listen),
	VD_SYMBOL(struct cm_calls, rdma_get_src_port),
	VD_SYMBOL(struct cm_calls, rdma_set_option),
	VD_SYMBOL(struct cm_calls, rdma_resolve_addr),
	VD_SYMBOL(struct cm_calls, rdma_resolve_route),
	VD_SYMBOL(struct cm_calls, rdma_connect),
	VD_SYMBOL(struct cm_calls, rdma_accept),
	VD_SYMBOL(struct cm_calls, rdma_establish),
	VD_SYMBOL(struct cm_calls, rdma_init_qp_attr),
	VD_SYMBOL(struct cm_calls, rdma_get_cm_event),
	VD_SYMBOL(struct cm_calls, rdma_ack_cm_event),
	VD_SYMBOL(struct cm_calls, rdma_event_str),
	{ 0 },
};

static const struct vd_library library = {
	.title = "librdmacm",
	.files = (const char *const[]){ "librdmacm.so.1", NULL },
	.symbols = symbols,
	.how_to_get = "install librdmacm1 (on RHEL, librdmacm), or leave out --rdma-cm",
	.system_only = true,
};

/* One connection, or a listener. Its id's context points back here. */
struct link {
	struct rdma_cm_id *id;
	struct vd_endpoint *end;
	uint8_t lane; /* sent with the request, so that both ends join the same two lanes */
	bool established;
};

struct vd_cm {
	struct cm_calls call;
	struct rdma_event_channel *channel;
	VD_ARRAY(struct link *) links;
};

struct vd_cm *vd_cm_new(struct vd_error *err)
{
	vd_autofree struct vd_cm *cm = vd_new(struct vd_cm);
	vd_autofree char *file = vd_library_load(&library, NULL, &cm->call, err);

	if (!file)
		return NULL;
	cm->channel = cm->call.rdma_create_event_channel();
	if (!cm->channel) {
		vd_error_set(err, VD_ERR_MISSING,
			     "cannot open /dev/infiniband/rdma_cm (%m); run modprobe rdma_ucm, or "
			     "leave out --rdma-cm");
		return NULL;
	}
	return vd_steal(&cm);
}

void vd_cm_free(struct vd_cm *cm)
{
	if (!cm)
		return;
	vd_for_each(link, &cm->links) {
		if ((*link)->id)
			cm->call.rdma_destroy_id((*link)->id);
		free(*link);
	}
	cm->call.rdma_destroy_event_channel(cm->channel);
	free(cm->links.at);
	free(cm);
}

static struct link *add_link(struct vd_cm *cm, struct vd_endpoint *end, uint8_t lane)
{
	struct link *link = vd_new(struct link);

	link->end = end;
	link->lane = lane;
	*vd_push(&cm->links) = link;
	return link;
}

static int failed(struct link *link, const char *call)
{
	return vd_fault(&link->end->outcome.fault, VD_FAULT_SETUP, "%s failed: %m", call);
}

static bool parse_address(const char *ip, unsigned port, struct sockaddr_storage *address)
{
	struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	vd_autofree char *service = vd_format("%u", port);
	struct addrinfo *found;

	if (!ip || getaddrinfo(ip, service, &numeric, &found))
		return false;
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return true;
}

/* Without a source address the routing table would choose the NIC. */
static int bind_to_own_nic(struct vd_cm *cm, struct link *link)
{
	const struct vd_endpoint *end = link->end;
	uint8_t traffic_class = (uint8_t)end->load->traffic_class.value;
	struct sockaddr_storage own;

	if (!parse_address(end->plan->ip, 0, &own))
		return vd_fault(&link->end->outcome.fault, VD_FAULT_SETUP,
				"rdma_cm needs an IP address on it (on InfiniBand, IPoIB); leave "
				"out --rdma-cm");
	if (cm->call.rdma_create_id(cm->channel, &link->id, link, RDMA_PS_TCP))
		return failed(link, "rdma_create_id");
	if (end->load->traffic_class.known &&
	    cm->call.rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
				     sizeof(traffic_class)))
		return failed(link, "rdma_set_option");
	if (cm->call.rdma_bind_addr(link->id, (struct sockaddr *)&own))
		return failed(link, "rdma_bind_addr");
	return 0;
}

void vd_cm_listen(struct vd_cm *cm, struct vd_endpoint *end)
{
	if (end->outcome.fault.kind || end->posts)
		return;

	struct link *link = add_link(cm, end, 0);

	if (bind_to_own_nic(cm, link))
		return;
	if (cm->call.rdma_listen(link->id, VD_MAX_QPS)) {
		(void)failed(link, "rdma_listen");
		return;
	}
	end->address.cm_ip = vd_copy(end->plan->ip);
	end->address.cm_port = ntohs(cm->call.rdma_get_src_port(link->id));
}

static int dial(struct vd_cm *cm, struct link *link)
{
	struct vd_endpoint *end = link->end;
	struct sockaddr_storage peer;

	if (bind_to_own_nic(cm, link))
		return -1;
	if (!parse_address(end->peer.cm_ip, end->peer.cm_port, &peer))
		return vd_fault(&end->outcome.fault, VD_FAULT_SETUP, "the peer has no IP address");
	if (cm->call.rdma_resolve_addr(link->id, NULL, (struct sockaddr *)&peer,
				       RESOLVE_TIMEOUT_MS))
		return vd_fault(&end->outcome.fault, VD_FAULT_NO_PATH,
				"rdma_resolve_addr failed: %m");
	return 0;
}

static struct rdma_conn_param offer_of(struct link *link)
{
	return (struct rdma_conn_param){
		.private_data = &link->lane,
		.private_data_len = sizeof(link->lane),
		.qp_num = link->end->pump.lanes[link->lane].qp->qp_num,
	};
}

static int take_path(struct vd_cm *cm, struct link *link)
{
	struct ibv_qp_attr receive = { .qp_state = IBV_QPS_RTR };
	struct ibv_qp_attr send = { .qp_state = IBV_QPS_RTS };
	const struct vd_device *device = link->end->device;
	int mask;

	if (!vd_same(link->id->verbs->device->name, device->context->device->name))
		return vd_fault(&link->end->outcome.fault, VD_FAULT_SETUP,
				"rdma_cm chose %s instead; leave out --rdma-cm",
				link->id->verbs->device->name);
	if (cm->call.rdma_init_qp_attr(link->id, &receive, &mask) ||
	    cm->call.rdma_init_qp_attr(link->id, &send, &mask))
		return failed(link, "rdma_init_qp_attr");
	return vd_endpoint_connect_lane(link->end, link->lane, &receive, &send);
}

static int answer(struct vd_cm *cm, const struct link *listener, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *request = &event->param.conn;
	uint8_t lane = request->private_data_len ? *(const uint8_t *)request->private_data : 0;
	struct link *link = add_link(cm, listener->end, lane);

	link->id = event->id;
	link->id->context = link;
	if (lane >= link->end->pump.lane_count || take_path(cm, link))
		return -1;

	struct rdma_conn_param offer = offer_of(link);

	return cm->call.rdma_accept(link->id, &offer) ? failed(link, "rdma_accept") : 0;
}

static int handle(struct vd_cm *cm, struct link *link, const struct rdma_cm_event *event)
{
	struct rdma_conn_param offer;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		if (cm->call.rdma_resolve_route(link->id, RESOLVE_TIMEOUT_MS))
			return failed(link, "rdma_resolve_route");
		return 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		offer = offer_of(link);
		return cm->call.rdma_connect(link->id, &offer) ? failed(link, "rdma_connect") : 0;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		return answer(cm, link, event);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (take_path(cm, link))
			return -1;
		link->established = !cm->call.rdma_establish(link->id);
		return link->established ? 0 : failed(link, "rdma_establish");
	case RDMA_CM_EVENT_ESTABLISHED:
		link->established = true;
		return 0;
	default:
		return vd_fault(&link->end->outcome.fault, VD_FAULT_NO_PATH, "%s, status %d",
				cm->call.rdma_event_str(event->event), event->status);
	}
}

static bool is_waiting(const struct vd_endpoint *end)
{
	return !end->outcome.fault.kind && end->peer.gid && !end->ready;
}

static void note_progress(const struct vd_cm *cm, struct vd_endpoint *end)
{
	unsigned established = 0;

	vd_for_each(link, &cm->links)
		established += (*link)->end == end && (*link)->established;
	if (is_waiting(end) && established == end->pump.lane_count)
		vd_endpoint_connected(end);
}

static bool next_event(struct vd_cm *cm)
{
	struct pollfd readable = { .fd = cm->channel->fd, .events = POLLIN };
	struct rdma_cm_event *event;

	if (poll(&readable, 1, PATIENCE_MS) <= 0 || cm->call.rdma_get_cm_event(cm->channel, &event))
		return false;

	/* A request's new id starts with its listener's context. */
	struct link *link = event->id->context;

	if (!handle(cm, link, event))
		note_progress(cm, link->end);
	cm->call.rdma_ack_cm_event(event);
	return true;
}

static bool any_waiting(const struct vd_endpoint *ends, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (is_waiting(&ends[i]))
			return true;
	return false;
}

void vd_cm_connect(struct vd_cm *cm, struct vd_endpoint *ends, size_t count)
{
	for (struct vd_endpoint *end = ends; end < ends + count; end++)
		for (unsigned i = 0; end->posts && is_waiting(end) && i < end->pump.lane_count; i++)
			dial(cm, add_link(cm, end, (uint8_t)i));
	while (any_waiting(ends, count) && next_event(cm))
		continue;
	for (struct vd_endpoint *end = ends; end < ends + count; end++)
		if (is_waiting(end))
			vd_fault_set(&end->outcome.fault, VD_FAULT_NO_PATH,
				     "rdma_cm's handshake got no answer in %d s",
				     PATIENCE_MS / 1000);
}
