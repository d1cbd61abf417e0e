#include "cluster/meeting.h"

#include "base/file.h"
#include "base/process.h"
#include "cluster/hostlist.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/stat.h>

#define LOOPBACK "127.0.0.1"
#define VISIBLE_GPUS "CUDA_VISIBLE_DEVICES"
/* The spare ports lie under PyTorch's 29500, and under those that Linux hands out by itself. */
#define FIRST_SPARE_PORT 20000
#define SPARE_PORT_RANGE 9000
#define SPARE_PORTS 3
#define SCONTROL_TIMEOUT_MS 10000
#define KEEP_ALIVE_PROBES 3
#define MOST_IDLE_S 3600

static bool resolves(const char *host)
{
	struct addrinfo *found = NULL;

	if (getaddrinfo(host, NULL, NULL, &found))
		return false;
	freeaddrinfo(found);
	return true;
}

/* Slurm's name for a node need not be one that the name service knows. */
static void add_first_slurm_node(struct vd_strings *hosts, const char *variable)
{
	vd_autostrings struct vd_strings nodes = { 0 };

	if (vd_hostlist_expand(&nodes, vd_or(getenv(variable), ""), NULL) || !nodes.count)
		return;

	const char *const argv[] = { "scontrol", "show", "node", nodes.at[0], NULL };
	vd_autofree char *record = resolves(nodes.at[0]) ?
					   NULL :
					   vd_process_output(argv, SCONTROL_TIMEOUT_MS, NULL, NULL);
	const char *address = vd_or(vd_after(record, "NodeAddr="), nodes.at[0]);

	*vd_push(hosts) = vd_copy_n(address, strcspn(address, " \n"));
}

/* "1234.0;tcp://10.0.0.1,10.1.0.1:40111" tells where Open MPI 4's mpirun itself runs. */
static void add_mpirun_addresses(struct vd_strings *hosts)
{
	const char *list = vd_or(vd_after(getenv("OMPI_MCA_orte_hnp_uri"), "tcp://"), "");
	vd_autofree char *addresses = vd_copy_n(list, strcspn(list, ":"));

	vd_strings_split(hosts, addresses, ",");
}

static int find_hosts(struct vd_meeting *meeting, struct vd_error *err)
{
	const struct vd_ranks_of_job *ranks = &meeting->ranks;
	const char *master = vd_or(getenv("MASTER_ADDR"), "");
	bool by_mpi = ranks->starter == VD_BY_OPEN_MPI || ranks->starter == VD_BY_MPICH;

	meeting->on_loopback = ranks->local_count == ranks->count || vd_same(master, LOOPBACK);
	if (meeting->on_loopback || *master) {
		vd_strings_add(&meeting->hosts, meeting->on_loopback ? LOOPBACK : master);
		return 0;
	}
	if (ranks->starter == VD_BY_SRUN || by_mpi)
		add_first_slurm_node(&meeting->hosts,
				     by_mpi ? "SLURM_JOB_NODELIST" : "SLURM_STEP_NODELIST");
	if (by_mpi)
		add_mpirun_addresses(&meeting->hosts);
	if (meeting->hosts.count)
		return 0;
	return vd_fail(err, VD_ERR_USAGE,
		       "%s started this as rank %zu of %zu, but nothing says where rank 0 is.\n"
		       "Set MASTER_ADDR to its host on every rank%s, or add --alone to look at "
		       "this node only.",
		       ranks->launcher, ranks->rank, ranks->count,
		       ranks->starter == VD_BY_OPEN_MPI ? " (mpirun -x MASTER_ADDR=HOST)" : "");
}

static int find_ports(struct vd_meeting *meeting, struct vd_error *err)
{
	vd_autofree char *job = vd_ranks_job_id(&meeting->ranks);
	const char *master = getenv("MASTER_PORT");
	uint64_t port = 0;
	uint32_t spare = 0;

	if (master && (!vd_parse_u64(master, &port) || port > UINT16_MAX))
		return vd_fail(err, VD_ERR_USAGE, "MASTER_PORT is '%s', which is no port", master);
	/* torchrun keeps that port for its own store. */
	if (port && !vd_same(getenv("TORCHELASTIC_USE_AGENT_STORE"), "True"))
		*vd_push(&meeting->ports) = (int64_t)port;
	for (const char *at = job; *at; at++)
		spare = (spare * 31 + (unsigned char)*at) % SPARE_PORT_RANGE;
	for (uint32_t i = 0; i < SPARE_PORTS; i++)
		*vd_push(&meeting->ports) = FIRST_SPARE_PORT + spare + i;
	return 0;
}

int vd_meeting_locate(struct vd_meeting *meeting, struct vd_error *err)
{
	const struct vd_ranks_of_job *ranks = &meeting->ranks;

	if (ranks->count > VD_MAX_RANKS)
		return vd_fail(err, VD_ERR_USAGE, "the job has %zu ranks, and vmdiag takes %d",
			       ranks->count, VD_MAX_RANKS);
	if (ranks->rank >= ranks->count)
		return vd_fail(err, VD_ERR_USAGE,
			       "the job has %zu ranks, but this one's number, such as RANK, is not "
			       "from 0 to %zu",
			       ranks->count, ranks->count - 1);
	return find_hosts(meeting, err) || find_ports(meeting, err) ? -1 : 0;
}

void vd_meeting_clear(struct vd_meeting *meeting)
{
	vd_strings_clear(&meeting->hosts);
	free(meeting->ports.at);
}

void vd_meeting_keep_alive(const struct vd_meeting *meeting, int fd)
{
	int on = 1, probes = KEEP_ALIVE_PROBES;
	int idle_s = VD_MIN(VD_MAX(meeting->timeout_ms / 1000, 1), MOST_IDLE_S);

	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof(idle_s));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &idle_s, sizeof(idle_s));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(probes));
	/* A message is many short lines, and its answer must not wait for a delayed ACK. */
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

void vd_meeting_say(int fd, enum vd_wire_direction direction, json_t *message)
{
	struct vd_wire_sender sender = { direction, VD_WIRE_MEETING };
	struct vd_outbox outbox = { 0 };

	vd_wire_send(&sender, message, &outbox);
	vd_outbox_flush(&outbox, fd);
	vd_outbox_clear(&outbox);
}

static const struct vd_field share_fields[] = {
	VD_FIELD(struct vd_share, cpus),
	VD_FIELD(struct vd_share, gpus),
	{ 0 },
};
const struct vd_type vd_share_type = VD_TYPE(struct vd_share, share_fields);

static void add_to_set(cpu_set_t *set, const struct vd_ints *cpus)
{
	vd_for_each(cpu, cpus)
		CPU_SET((size_t)*cpu, set);
}

static void list_set(struct vd_ints *cpus, const cpu_set_t *set)
{
	cpus->count = 0;
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (CPU_ISSET(cpu, set))
			*vd_push(cpus) = (int64_t)cpu;
	}
}

void vd_share_add(struct vd_share *sum, const struct vd_share *part)
{
	vd_autostrings struct vd_strings gpus = { 0 }, more = { 0 };
	cpu_set_t set = { 0 };

	add_to_set(&set, &sum->cpus);
	add_to_set(&set, &part->cpus);
	list_set(&sum->cpus, &set);
	if (!sum->gpus || !part->gpus) {
		vd_set(&sum->gpus, NULL);
		return;
	}
	vd_strings_split(&gpus, sum->gpus, ",");
	vd_strings_split(&more, part->gpus, ",");
	vd_for_each(gpu, &more)
		vd_strings_add_once(&gpus, *gpu);
	free(sum->gpus);
	sum->gpus = vd_strings_join(&gpus, ",");
}

void vd_share_take(const struct vd_share *share)
{
	cpu_set_t set = { 0 };

	/* The kernel holds this to what the rank's cgroup allows. */
	add_to_set(&set, &share->cpus);
	sched_setaffinity(0, sizeof(set), &set);
	if (share->gpus)
		setenv(VISIBLE_GPUS, share->gpus, 1);
	else
		unsetenv(VISIBLE_GPUS);
}

static const struct vd_field arrival_fields[] = {
	VD_FIELD(struct vd_arrival, job),
	VD_FIELD(struct vd_arrival, command),
	VD_FIELD(struct vd_arrival, rank),
	VD_FIELD(struct vd_arrival, node_id),
	VD_FIELD(struct vd_arrival, node),
	VD_FIELD(struct vd_arrival, host),
	VD_FIELD(struct vd_arrival, machine),
	VD_STRUCT(struct vd_arrival, share, vd_share_type),
	{ 0 },
};
const struct vd_type vd_arrival_type = VD_TYPE(struct vd_arrival, arrival_fields);

static char *name_of_node(const struct vd_ranks_of_job *ranks)
{
	/* mpirun may hand every rank the variables of the node that it runs on. */
	bool has_own_variables = ranks->starter == VD_BY_SRUN || ranks->starter == VD_BY_TORCHRUN;
	const char *by_slurm = has_own_variables ? getenv("SLURMD_NODENAME") : NULL;

	return by_slurm ? vd_copy(by_slurm) : vd_own_node_name();
}

struct vd_arrival *vd_arrival_new(const struct vd_meeting *meeting)
{
	struct vd_arrival *arrival = vd_new(struct vd_arrival);
	vd_autofree char *boot = vd_attr("/proc/sys/kernel/random/boot_id");
	struct stat network = { 0 }, mounts = { 0 };
	cpu_set_t set = { 0 };

	arrival->job = vd_ranks_job_id(&meeting->ranks);
	arrival->command = vd_copy(meeting->command);
	arrival->rank = (unsigned)meeting->ranks.rank;
	arrival->node_id = vd_ranks_node_id(&meeting->ranks);
	arrival->node = name_of_node(&meeting->ranks);
	arrival->host = vd_own_host_name();
	stat("/proc/self/ns/net", &network);
	arrival->machine =
		vd_format("%s %ju %s", vd_or(boot, ""), (uintmax_t)network.st_ino, arrival->node);
	/* Two pods on the host's network differ only in their mounts, and so in their devices. */
	stat("/proc/self/ns/mnt", &mounts);
	if (!arrival->node_id)
		arrival->node_id = vd_format("%s %ju", arrival->machine, (uintmax_t)mounts.st_ino);
	sched_getaffinity(0, sizeof(set), &set);
	list_set(&arrival->share.cpus, &set);
	arrival->share.gpus = vd_copy(getenv(VISIBLE_GPUS));
	return arrival;
}
