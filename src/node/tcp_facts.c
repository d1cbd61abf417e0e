/* Interfaces, and the tables of what TCP runs save. */
#include "node/tcp.h"

#include "base/busid.h"
#include "base/file.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

static const struct vd_field interface_fields[] = {
	VD_FIELD(struct vd_interface, name),	    VD_FIELD(struct vd_interface, address),
	VD_FIELD(struct vd_interface, prefix_bits), VD_FIELD(struct vd_interface, mtu_bytes),
	VD_FIELD(struct vd_interface, busid),	    { 0 },
};
const struct vd_type vd_interface_type =
	VD_TYPE(struct vd_interface, interface_fields, .key = "name");

static const struct vd_field interfaces_fields[] = {
	VD_LIST(struct vd_interfaces, interfaces, vd_interface_type),
	{ 0 },
};
const struct vd_type vd_interfaces_type = VD_TYPE(struct vd_interfaces, interfaces_fields);

static const struct vd_field run_fields[] = {
	VD_FIELD(struct vd_tcp_run, from_node),
	VD_FIELD(struct vd_tcp_run, to_node),
	VD_STRUCT(struct vd_tcp_run, from, vd_interface_type),
	VD_STRUCT(struct vd_tcp_run, to, vd_interface_type),
	VD_FIELD(struct vd_tcp_run, from_nic),
	VD_FIELD(struct vd_tcp_run, streams),
	VD_FIELD(struct vd_tcp_run, seconds),
	VD_FIELD(struct vd_tcp_run, reachable),
	VD_FIELD(struct vd_tcp_run, path_mtu_bytes),
	VD_FIELD(struct vd_tcp_run, bound_gbps),
	VD_FIELD(struct vd_tcp_run, unbound_gbps),
	VD_FIELD(struct vd_tcp_run, not_bound),
	VD_FIELD(struct vd_tcp_run, error),
	{ 0 },
};
const struct vd_type vd_tcp_run_type = VD_TYPE(struct vd_tcp_run, run_fields);

static struct in_addr ipv4_of(const struct sockaddr *address)
{
	struct sockaddr_in copy;

	memcpy(&copy, address, sizeof(copy));
	return copy.sin_addr;
}

/* Not from sysfs, which may be another network namespace's. */
static unsigned mtu_of(const char *name)
{
	vd_autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return fd >= 0 && ioctl(fd, SIOCGIFMTU, &request) == 0 ? (unsigned)request.ifr_mtu : 0;
}

struct vd_interfaces *vd_interfaces_list(struct vd_error *err)
{
	struct ifaddrs *all;

	if (getifaddrs(&all)) {
		vd_error_set(err, VD_ERR_SYSTEM, "cannot list the network interfaces: %m");
		return NULL;
	}

	struct vd_interfaces *list = vd_new(struct vd_interfaces);

	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		if (!one->ifa_addr || one->ifa_addr->sa_family != AF_INET ||
		    !(one->ifa_flags & IFF_UP) ||
		    vd_list_find(&vd_interface_type, &list->interfaces, one->ifa_name))
			continue;

		vd_autofree char *device = vd_link_name("/sys/class/net/%s/device", one->ifa_name);

		*vd_push(&list->interfaces) = (struct vd_interface){
			.name = vd_copy(one->ifa_name),
			.address = vd_copy(inet_ntoa(ipv4_of(one->ifa_addr))),
			.prefix_bits =
				(unsigned)__builtin_popcount(ipv4_of(one->ifa_netmask).s_addr),
			.mtu_bytes = mtu_of(one->ifa_name),
			.busid = vd_busid_normal(device),
		};
	}
	freeifaddrs(all);
	return list;
}

bool vd_interfaces_share_subnet(const struct vd_interface *a, const struct vd_interface *b)
{
	uint32_t differing =
		ntohl(inet_addr(vd_or(a->address, "")) ^ inet_addr(vd_or(b->address, "")));

	return a->prefix_bits && a->prefix_bits <= 32 && !(differing >> (32 - a->prefix_bits));
}
