/*
 * One NCCL job as its output tells it: the debug log, the table of nccl-tests, and the command that
 * started it. A member named `line` or `*_line` is the line that shows a fact, ready to cite as
 * "FILE:NUMBER: text"; it is NULL where the output has no such line.
 */
#ifndef VD_NCCL_JOB_H
#define VD_NCCL_JOB_H

#include "base/settings.h"
#include "base/text.h"
#include "nccl/event.h"

/* NCCL's own coding of versions from 2.9 on: 2.21.5 is 22105. */
#define VD_NCCL_VERSION(major, minor) ((major)*10000 + (minor)*100)

enum vd_nccl_link {
	VD_NCCL_LINK_UNKNOWN,
	VD_NCCL_LINK_IB,
	VD_NCCL_LINK_ROCE
};

/* Connections over the network, from `via NET/` lines. Staged ones copy through host memory. */
struct vd_nccl_channels {
	unsigned gdr_sends, gdr_receives;
	unsigned staged_sends, staged_receives;
	char *line;
	char *staged_receive_line;
};

/* An RDMA port that NCCL listed. The ports of a fused NIC each count its channels. */
struct vd_nccl_nic {
	char *name;
	unsigned port;
	enum vd_nccl_link link;
	struct vd_real rate_gbps;
	struct vd_bool gdr; /* whether the drivers offer GPUDirect RDMA on it */
	char *gdr_line;
	struct vd_int mtu_bytes;
	struct vd_int gid_index;
	char *gid; /* as an IPv6 address */
	char *qp_line; /* shows the MTU and the GID */
	struct vd_nccl_channels channels;
};

/* The CPUs to which NCCL binds the threads that serve one GPU. */
struct vd_nccl_binding {
	unsigned gpu;
	unsigned cpus; /* near the GPU and allowed to the process */
	struct vd_int near_cpus, allowed_cpus; /* each side alone, which newer releases print */
	char *line;
};

/* The machine as NCCL saw it, printed under NCCL_DEBUG_SUBSYS=GRAPH. */
struct vd_nccl_graph {
	char *line;
	unsigned cpus, gpus, nets;
	struct vd_int gpus_by_nic; /* under a switch with a NIC; unknown if the indents were lost */
	char *numa_unknown_line; /* a CPU whose NUMA id is -1 */
	char *emulated_line; /* a switch that only a virtual machine has */
	char *slow_link_line; /* a PCI link of 2.5 GT/s x1 */
	double net_gbytes_s; /* all nets together, each bounded by its NIC's own PCI link */
	double fastest_net_gbytes_s;
	double gpu_link_gbytes_s; /* the fastest PCI link above a GPU */
};
VD_DECLARE(vd_nccl_graph)

/* The rings that NCCL planned through a host's NICs. */
struct vd_nccl_rings {
	unsigned count;
	double each_gbytes_s;
	char *gpu_path; /* the worst path between two GPUs, such as NVL */
	char *nic_path; /* the worst path between GPU and NIC, such as PXB */
	char *line;
};
VD_DECLARE(vd_nccl_rings)

struct vd_nccl_host {
	char *name;
	struct vd_ints pids;
	unsigned ranks; /* that the output shows on this host */
	struct vd_ints logged_gpus; /* the bus ids of those whose log is there */
	char *gpu_model;
	char *network; /* IB, Socket, or a plugin's name */
	char *network_line;
	char *sockets_line; /* the interfaces of the Socket network */
	char *bootstrap_line; /* the interface over which the ranks find each other */
	char *ipoib_line; /* an interface whose name shows InfiniBand hardware */
	/* The first on each of those two lines that other nodes seldom reach, such as a bridge. */
	char *local_socket_netdev, *local_bootstrap_netdev;
	char *fabric_uuid; /* of its multi-node NVLink domain, with the clique */
	char *fabric_line;
	VD_ARRAY(struct vd_nccl_nic) nics;
	char *nics_line;
	struct vd_bool relaxed_ordering; /* the [RO] of nics_line */
	char *dmabuf_line;
	char *started_line; /* NCCL got past the point where it prints dmabuf_line */
	bool rings_connected; /* so its interfaces do reach other nodes */
	char *gdr_too_far_line;
	struct vd_nccl_channels channels;
	struct vd_ints unnamed_nets; /* numbers on channels that the log ties to no NIC */
	unsigned p2p_channels, shm_channels;
	char *shm_line;
	VD_ARRAY(struct vd_nccl_binding) bindings;
	struct vd_nccl_graph *graph;
	struct vd_nccl_rings *rings;
};
VD_DECLARE(vd_nccl_host)

/* How far a rank had come in one series of collectives, by PyTorch, RAS or the Inspector. */
struct vd_nccl_progress {
	char *comm_id; /* NCCL's hash, or PyTorch's number for the process group */
	char *collective; /* NULL where all kinds are counted together */
	unsigned report; /* tells RAS's reports in one file apart; 0 if it is not from RAS */
	struct vd_int rank; /* unknown where a line speaks for several */
	unsigned ranks; /* for how many it speaks */
	char *host;
	struct vd_int launched, completed;
	struct vd_int timed_out_in; /* the number of the collective */
	struct vd_int elements; /* that it put into that one */
	uint64_t size_bytes; /* of the collectives that were timed */
	unsigned timings;
	double total_us;
	char *line;
};

/* How NCCL ran a collective of one size, printed under NCCL_DEBUG_SUBSYS=TUNING. */
struct vd_nccl_choice {
	uint64_t size_bytes;
	char *algorithm; /* Ring, Tree, NVLSTree, ... */
	char *protocol; /* LL, LL128 or Simple */
	char *line;
};
extern const struct vd_type vd_nccl_choice_type;

struct vd_nccl_row {
	uint64_t size_bytes;
	double algbw_gbytes_s, busbw_gbytes_s; /* the better of in place and out of place */
};

/* What nccl-tests printed. */
struct vd_nccl_test {
	char *collective; /* all_reduce, all_gather, ...: named, or told from the columns */
	unsigned groups; /* above 1 when NCCL_TESTS_SPLIT ran several communicators at once */
	VD_ARRAY(struct vd_nccl_row) rows; /* a long table's repeats of a size are left out */
	struct vd_nccl_row largest; /* the best row of the largest size */
	char *largest_line;
	bool validated;
	struct vd_strings wrong_lines; /* the first few that count wrong values */
	bool finished;
	char *second_job_line; /* shows that other processes printed a table into this one */
};

struct vd_nccl_job {
	char *file;
	bool in_guest; /* the user said that the file is from a virtual machine */
	char *command_line;
	char *version;
	unsigned version_code;
	char *comm_id; /* of the first communicator, which ties the files of one job together */
	bool has_log; /* NCCL_DEBUG=INFO lines were read */
	bool nvlink_joins_hosts; /* NCCL then counts a whole NVLink domain as one of `nodes` */
	struct vd_int ranks, nodes; /* of the largest communicator */
	struct vd_int launched_processes; /* by the command */
	struct vd_bool mnnvl; /* whether any communicator uses NVLink between nodes */
	unsigned coll_channels;
	VD_ARRAY(struct vd_nccl_choice)
	choices; /* of the first sizes in the log, and of the largest */
	struct vd_settings settings; /* NCCL_*; each source is a line */
	struct vd_int memlock_bytes; /* the lowest limit shown; INT64_MAX for unlimited */
	char *memlock_line;
	VD_ARRAY(struct vd_nccl_host) hosts;
	VD_ARRAY(struct vd_nccl_event) events;
	VD_ARRAY(struct vd_nccl_progress) progress;
	struct vd_nccl_test *test;
	/* Of vmdiag's own run, which has no table: the rate through each node's NICs. */
	struct vd_real measured_gbytes_s;
	char *not_kept; /* why the reader left something out, so that no check on the job may pass
			 */
};
VD_DECLARE(vd_nccl_job)

struct vd_nccl_jobs VD_ARRAY_OF(struct vd_nccl_job);

void vd_nccl_jobs_clear(struct vd_nccl_jobs *jobs);
#define vd_autojobs __attribute__((cleanup(vd_nccl_jobs_clear)))

/* Takes what job owns. If it is another file of a job in the list, the two become one. */
void vd_nccl_jobs_add(struct vd_nccl_jobs *jobs, struct vd_nccl_job *job);

bool vd_nccl_is_set(const struct vd_settings *settings, const char *name, const char *value);
/* Whether NCCL_NET_GDR_LEVEL turns GPUDirect RDMA off. */
bool vd_nccl_gdr_turned_off(const struct vd_settings *settings);
bool vd_nccl_p2p_turned_off(const struct vd_settings *settings);

/* The name of the NIC's port in a listing of ports. The caller frees it. */
char *vd_nccl_port_name(const struct vd_nccl_nic *nic) VD_NONNULL_RESULT;
unsigned vd_nccl_channel_count(const struct vd_nccl_channels *channels);
/* Whether an address, as NCCL prints it, is loopback, link-local or a bridge of Docker's. */
bool vd_nccl_is_local_address(const char *address);
bool vd_nccl_uses_sockets(const struct vd_nccl_host *host);
/* Whether the job spans nodes, as far as its output shows. */
bool vd_nccl_crosses_nodes(const struct vd_nccl_job *job);
/* NULL if the log shows none. */
const struct vd_nccl_choice *vd_nccl_largest_choice(const struct vd_nccl_job *job);
/* The first event of a kind; on any host if host is NULL. */
const struct vd_nccl_event *vd_nccl_find_event(const struct vd_nccl_job *job,
					       enum vd_nccl_event_kind kind, const char *host);

/* The first of the errors that tell most of why the job ended; NULL if its output shows none. */
const struct vd_nccl_event *vd_nccl_failure(const struct vd_nccl_job *job);

/* Adds the jobs in a text, of which there may be none. Fails only past a limit. */
int vd_nccl_read(const struct vd_text *text, struct vd_nccl_jobs *jobs, struct vd_error *err);

/* The same for a file too large to hold: feed it in pieces that end at the end of a line. */
struct vd_nccl_reader;
struct vd_nccl_reader *vd_nccl_reader_new(const char *file_name);
int vd_nccl_reader_feed(struct vd_nccl_reader *reader, const struct vd_text *piece,
			struct vd_error *err);
/* The number of the last line that it was fed. */
unsigned vd_nccl_reader_lines(const struct vd_nccl_reader *reader);
void vd_nccl_reader_finish(struct vd_nccl_reader *reader, struct vd_nccl_jobs *jobs);
void vd_nccl_reader_free(struct vd_nccl_reader *reader);
VD_AUTO(vd_nccl_reader)

/* What `ncclras -f json` prints. */
bool vd_nccl_is_ras_json(const struct vd_text *text);
int vd_nccl_read_ras_json(const struct vd_text *text, struct vd_nccl_jobs *jobs,
			  struct vd_error *err);

/* The records of NCCL's Inspector plugin. */
bool vd_nccl_is_inspector(const struct vd_text *text);
int vd_nccl_read_inspector(const struct vd_text *text, struct vd_nccl_jobs *jobs,
			   struct vd_error *err);

/* What `all_reduce_perf -J FILE` writes. */
bool vd_nccl_is_tests_json(const struct vd_text *text);
int vd_nccl_read_tests_json(const struct vd_text *text, struct vd_nccl_jobs *jobs,
			    struct vd_error *err);

#endif
