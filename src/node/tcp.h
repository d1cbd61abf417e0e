/* TCP bandwidth and the path MTU between two IPv4 addresses. */
#ifndef VD_NODE_TCP_H
#define VD_NODE_TCP_H

#include "base/schema.h"

#define VD_TCP_MAX_STREAMS 64

struct vd_interface {
	char *name;
	char *address;
	unsigned prefix_bits;
	unsigned mtu_bytes;
	char *busid;
};
VD_DECLARE(vd_interface)

struct vd_interfaces {
	VD_ARRAY(struct vd_interface) interfaces;
};
VD_DECLARE(vd_interfaces)

/* Those that are up and have an IPv4 address, loopback included. */
struct vd_interfaces *vd_interfaces_list(struct vd_error *err);
bool vd_interfaces_share_subnet(const struct vd_interface *a, const struct vd_interface *b);

/* One rail, from one node to another. */
struct vd_tcp_run {
	char *from_node, *to_node;
	struct vd_interface from, to;
	char *from_nic; /* the RDMA device on that interface */
	unsigned streams;
	double seconds;
	struct vd_bool reachable;
	struct vd_int path_mtu_bytes; /* unknown if UDP is blocked */
	struct vd_real bound_gbps, unbound_gbps; /* of payload, as received */
	char *not_bound; /* why the threads could not be bound near the NIC */
	char *error;
};
VD_DECLARE(vd_tcp_run)

/* The receiving end: a TCP and a UDP socket on one address, which heed only the peer's. */
struct vd_tcp_server {
	int tcp, udp;
	unsigned tcp_port, udp_port;
};

int vd_tcp_listen(struct vd_tcp_server *server, const struct vd_tcp_run *run, struct vd_error *err);
/* Each of these two pairs runs at the same time, one function at each end. */
int vd_tcp_receive(const struct vd_tcp_server *server, const struct vd_tcp_run *run, double *gbps,
		   struct vd_error *err);
int vd_tcp_send(const struct vd_tcp_run *run, unsigned port, struct vd_error *err);
void vd_path_mtu_answer(const struct vd_tcp_server *server, const struct vd_tcp_run *run);
struct vd_int vd_path_mtu_probe(const struct vd_tcp_run *run, unsigned port);

#endif
