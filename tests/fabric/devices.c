/* The NICs, as sysfs lists and describes them. */
#include "fabric.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#undef ibv_get_device_list
#undef ibv_query_port

#define LINE_BYTES 64
#define FIRST_GUID UINT64_C(0x0c42a10300000100)
#define WIDTH_4X 2
#define PHYSICAL_LINK_UP 5
#define ROCE_GIDS 4

static struct ibv_device devices[MOST_NICS];
static unsigned device_count;

static void find_devices(void)
{
	struct dirent **entries = NULL;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/sys/class/infiniband", setting("VMDIAG_ROOT", ""));

	int count = scandir(path, &entries, NULL, versionsort);

	for (int i = 0; i < count; free(entries[i++])) {
		if (entries[i]->d_name[0] == '.' || device_count == MOST_NICS)
			continue;

		struct ibv_device *device = &devices[device_count];

		snprintf(device->name, sizeof(device->name), "%.63s", entries[i]->d_name);
		snprintf(device->dev_name, sizeof(device->dev_name), "uverbs%u", device_count++);
		device->node_type = IBV_NODE_CA;
		device->transport_type = IBV_TRANSPORT_IB;
	}
	free(entries);
}

struct port port_of(const struct ibv_context *context)
{
	return (struct port){ this_node(), (unsigned)(context->device - devices) };
}

/* Of any node: all are taken to have the same NICs. */
const char *nic_name(unsigned nic)
{
	return devices[nic].name;
}

void port_file_path(char path[static PATH_MAX], unsigned nic, const char *name)
{
	snprintf(path, PATH_MAX, "%s/sys/class/infiniband/%s/ports/1/%s",
		 setting("VMDIAG_ROOT", ""), nic_name(nic), name);
}

/* Gives `line`, which is empty if the file is missing. */
static const char *read_port_file(unsigned nic, const char *name, char line[static LINE_BYTES])
{
	char path[PATH_MAX];

	port_file_path(path, nic, name);

	FILE *file = fopen(path, "re");

	if (!file || !fgets(line, LINE_BYTES, file))
		line[0] = '\0';
	line[strcspn(line, "\n")] = '\0';
	if (file)
		fclose(file);
	return line;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ibv_device **list = zeroed(MOST_NICS + 1, sizeof(struct ibv_device *));

	pthread_once(&once, find_devices);
	for (unsigned i = 0; i < device_count; i++)
		list[i] = &devices[i];
	if (num_devices)
		*num_devices = (int)device_count;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* With abi_compat NULL it is no extended context, so callers keep to the plain verbs. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = zeroed(1, sizeof(*context));
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/dev/infiniband/%s", setting("VMDIAG_ROOT", ""),
		 device->dev_name);
	context->device = device;
	/* Never used, but this descriptor is how a process shows that it has the verbs open. */
	context->cmd_fd = open(path, O_RDONLY | O_CLOEXEC);
	context->async_fd = -1;
	context->num_comp_vectors = 1;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	context->ops.poll_cq = poll_cq;
	context->ops.req_notify_cq = req_notify_cq;
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	close(context->cmd_fd);
	free(context);
	return 0;
}

static unsigned port_number(struct port port)
{
	return port.node * MOST_NICS + port.nic;
}

/* A ConnectX-6's limits. NCCL takes NICs with one GUID for ports of one card. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	uint64_t guid = htobe64(FIRST_GUID + port_number(port_of(context)));

	*device_attr = (struct ibv_device_attr){ .node_guid = guid,
						 .sys_image_guid = guid,
						 .vendor_id = 0x2c9,
						 .vendor_part_id = 4123,
						 .phys_port_cnt = 1,
						 .max_qp = 131072,
						 .max_qp_wr = 32768,
						 .max_sge = 1,
						 .max_cqe = 4194303,
						 .max_qp_rd_atom = 16,
						 .max_qp_init_rd_atom = 16 };
	return 0;
}

/* The verbs' code for a quarter of this rate on each lane. */
static uint8_t lane_speed(long rate_gbps)
{
	static const struct {
		long rate_gbps;
		uint8_t code;
	} speeds[] = { { 400, 128 }, { 200, 64 }, { 100, 32 }, { 40, 4 } };

	for (size_t i = 0; i < sizeof(speeds) / sizeof(speeds[0]); i++)
		if (rate_gbps >= speeds[i].rate_gbps)
			return speeds[i].code;
	return 1;
}

/* The caller's struct may be the old one, which ends with `flags`. So it is not cleared. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	struct ibv_port_attr *attr = (struct ibv_port_attr *)port_attr;
	struct port port = port_of(context);
	char line[LINE_BYTES];
	bool roce = !strcmp(read_port_file(port.nic, "link_layer", line), "Ethernet");

	attr->state = port_num == 1 ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	attr->phys_state = PHYSICAL_LINK_UP;
	attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
	attr->max_msg_sz = 1 << 30;
	attr->gid_tbl_len = roce ? ROCE_GIDS : 1;
	attr->pkey_tbl_len = 1;
	attr->lid = roce ? 0 : (uint16_t)(port_number(port) + 1);
	attr->active_width = WIDTH_4X;
	attr->active_speed = lane_speed(strtol(read_port_file(port.nic, "rate", line), NULL, 10));
	attr->link_layer = roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	char name[32], line[LINE_BYTES];

	snprintf(name, sizeof(name), "gids/%d", index);
	read_port_file(port_of(context).nic, name, line);
	return inet_pton(AF_INET6, line, gid->raw) == 1 ? 0 : -1;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	*pkey = 0xffff;
	return index ? -1 : 0;
}

/* Nothing ever happens to these NICs. NCCL waits here in a thread of its own. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	for (;;)
		pause();
}
