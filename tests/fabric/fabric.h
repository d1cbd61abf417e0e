/*
 * A stand-in for libibverbs: reliable connections between the NICs under
 * $VMDIAG_ROOT/sys/class/infiniband, within one machine. docs/fabric.md lists its settings.
 *
 * wire.c decides when bytes arrive. One of two carriers moves them:
 * - relay.c, where VD_FAKE_FABRIC names a folder, copies every byte, to and from a real GPU too,
 *   and completes receives. NCCL needs that.
 * - direct.c otherwise copies each place once, with no thread. That is enough for vmdiag's own
 *   flows, and costs a test almost nothing.
 */
#ifndef VD_TESTS_FABRIC_FABRIC_H
#define VD_TESTS_FABRIC_FABRIC_H

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/param.h>

#define MOST_NODES 16
#define MOST_NICS 64
/* A message goes on the wire in slices of this size, and a queue pair has so many under way. */
#define SLICE_BYTES (256U << 10)
#define SLICES_IN_FLIGHT 16
/* vmdiag probes a path with messages up to this size. Faults that spoil data spare them. */
#define PROBE_BYTES 4096
#define MOST_GPUS 16
/* A key's low bits are 0, or a GPU's number plus 1, so that a sender knows the far end's memory. */
#define KEY_GPU_BITS 5
#define KEY_GPU ((1U << KEY_GPU_BITS) - 1)

/* A NIC of any node. A queue pair's number holds its port, so LIDs and GIDs are not needed. */
struct port {
	unsigned node;
	unsigned nic;
};

/* What limits one end of a connection, in Gb/s. INFINITY where nothing does. */
struct limits {
	double nic_gbps;
	double gpu_read_gbps;
	double gpu_write_gbps;
	double pair_gbps[MOST_GPUS]; /* with each GPU, either way */
	double host_gbps;
	double host_to_host_gbps;
	double uplink_gbps;
	double qp_gbps;
};

struct send {
	uint64_t id;
	uint64_t local_address;
	uint64_t remote_address;
	uint64_t posted_ns;
	uint32_t local_key;
	uint32_t remote_key;
	uint32_t size_bytes;
	uint32_t immediate;
	enum ibv_wr_opcode opcode;
	enum ibv_wc_status status;
	bool signalled;
};

struct receive {
	uint64_t id;
	uint64_t address;
	uint32_t key;
};

struct slice {
	struct send *send;
	uint64_t due_ns; /* when its last byte arrives */
	uint64_t paused_ns; /* for which the far side held the sending port back */
	uint32_t offset_bytes;
	uint32_t size_bytes;
};

/*
 * The queues are rings with running counts. One thread of the program posts to each, without the
 * lock. All else belongs to whoever holds the lock.
 */
struct qp {
	struct ibv_qp verbs;
	struct qp *next;
	struct port port, peer;
	struct limits near, far;
	pid_t process;
	bool connected, signals_all;
	bool paced; /* or else its work completes as it is posted */
	bool stalls, corrupts, drops, gpu_blocked;

	struct send *sends;
	unsigned send_room;
	_Atomic uint64_t sends_posted, sends_done;
	uint64_t sends_sliced;
	uint32_t sliced_bytes; /* of the first send that is not wholly sliced */

	struct receive *receives;
	unsigned receive_room;
	_Atomic uint64_t receives_posted, receives_taken;

	struct slice slices[SLICES_IN_FLIGHT];
	uint64_t slices_sent, slices_done;
	uint64_t free_ns; /* when its next slice may start */
	uint64_t burst_ns; /* how much idle time it may make up for */

	/* The relay's. */
	struct inbox *inbox, *peer_inbox;
	uint64_t cells_taken, answers_taken;
};

static inline char *pointer_to(uint64_t address)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the verbs carry addresses as integers. */
	return (char *)(uintptr_t)address;
}

static inline bool slice_is_last(const struct slice *slice)
{
	return slice->offset_bytes + slice->size_bytes == slice->send->size_bytes;
}

/* base.c */
__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);
/* Adds a line to VD_FAKE_VERBS_LOG. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
void *zeroed(size_t count, size_t size_bytes);
uint64_t now_ns(void);
void fabric_lock(void);
void fabric_unlock(void);
bool fabric_lock_is_wanted(void);
/* Maps a file of the VD_FAKE_FABRIC folder, or gives NULL. `flags` is O_CREAT or 0. */
void *shared_map(const char *name, unsigned number, size_t size_bytes, int flags);
void shared_remove(const char *name, unsigned number);

/* settings.c */
const char *setting(const char *name, const char *otherwise);
/* The value that a list such as "4,mlx5_1=2,node3/mlx5_0=1" has for a port, or 0. */
double port_setting(const char *name, struct port port);
unsigned this_node(void);
bool is_relayed(void);

/* devices.c */
struct port port_of(const struct ibv_context *context);
const char *nic_name(unsigned nic);
void port_file_path(char path[static PATH_MAX], unsigned nic, const char *name);

/* memory.c. Whether the key is of this process, and covers these bytes. Needs the lock. */
bool key_covers(uint32_t key, uint64_t address, uint32_t size_bytes);

/* completions.c */
void complete(struct ibv_cq *verbs, const struct ibv_wc *done);
void complete_send(struct qp *qp, const struct send *send);
int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *done);
int req_notify_cq(struct ibv_cq *verbs, int solicited_only);

/* queue_pairs.c */
int post_send(struct ibv_qp *verbs, struct ibv_send_wr *work, struct ibv_send_wr **refused);
int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *work, struct ibv_recv_wr **refused);
/* The first of the list of this process's queue pairs. Needs the lock. */
struct qp *all_qps(void);

/* wire.c. All of these need the lock. */
void wire_connect(struct qp *qp);
/* The queue pair whose turn it is to send, or NULL if none can by this time. */
struct qp *wire_next(uint64_t time_ns);
struct slice *wire_send(struct qp *qp);
/* Ends the queue pair's oldest slice, and with a message's last slice the message. */
void wire_finish(struct qp *qp);

/* counters.c. All of these need the lock. */
bool has_counters(unsigned nic);
void count_sent(unsigned nic, uint32_t size_bytes, uint64_t paused_ns);
void count_received(unsigned nic, uint32_t size_bytes);
void counters_publish(void);
void counters_publish_if_due(uint64_t time_ns);

/* direct.c */
void direct_move(const struct qp *qp, const struct send *send);
void direct_advance(void);

/* relay.c. Opening and connecting give 0 or an error number. */
int relay_open(struct qp *qp);
int relay_connect(struct qp *qp, uint32_t peer_number);
void relay_close(struct qp *qp);

/* gpu.c. Copies need the lock, and are done once gpu_wait() returns. */
bool is_gpu_memory(const void *address);
/* Which of the CUDA double's GPUs holds it; 0 for a real GPU. */
unsigned gpu_holding(const void *address);
/* Call it in a thread that has the CUDA context, before any kernel waits for the network. */
void gpu_start(size_t stage_bytes);
/* Pinned host memory to copy through. NULL if GPU memory is the CUDA double's, and so the host's.
 */
char *gpu_stage(void);
void gpu_write(uint64_t address, const char *stage, size_t size_bytes);
void gpu_read(char *stage, uint64_t address, size_t size_bytes);
void gpu_wait(void);

/* The relay makes at most so many copies between two waits for the GPU. */
#define COPIES_AT_ONCE 16

#endif
