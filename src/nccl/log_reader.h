/* The state that the parts of the reader of NCCL's output share. Private to nccl/log_*.c. */
#ifndef VD_NCCL_LOG_READER_H
#define VD_NCCL_LOG_READER_H

#include "base/map.h"
#include "nccl/job.h"

/* NCCL itself allows 32 physical and 256 fused devices. */
#define VD_LOG_MAX_NETS 320

/* NIC numbers belong to a process, since each rank may have its own NCCL_IB_HCA. */
struct vd_log_process {
	size_t host;
	struct vd_strings ports; /* by the number on `IbDev` lines */
	struct vd_strings nets; /* by the number on channels: "mlx5_0+mlx5_1", or "" if unknown */
	struct vd_nccl_rings rings; /* a `Pattern` line, until the next shows that it uses NICs */
};

/* A graph while one thread prints it. */
struct vd_log_graph {
	struct vd_nccl_graph *graph;
	long thread;
	unsigned started_at;
	size_t switch_column; /* of the switch on the line before, or 0 */
	unsigned branch_gpus, branch_nics; /* under the current child of a CPU */
	bool indents_lost;
	double nic_left_gbytes_s; /* of the current NIC's PCI link */
};

/* What the reader keeps beside job.hosts, at the same positions. */
struct vd_log_host {
	unsigned records;
	unsigned table_ranks;
	size_t lister; /* one more than the position of a process that listed its NICs */
	struct vd_log_graph draft;
};

/* What lasts for one job. */
struct vd_log_state {
	struct vd_map host_positions, process_positions, event_positions;
	VD_ARRAY(struct vd_log_host) hosts;
	VD_ARRAY(struct vd_log_process) processes;
	bool ended; /* nccl-tests printed its last line, or failed */
	unsigned table_ranks, highest_table_rank;
	int64_t stated_nodes, stated_ranks; /* by the command; 0 if it does not say */
	bool has_root_column, has_error_column;
	struct vd_buffer row; /* the start of a row that log lines interrupted */
};

struct vd_nccl_reader {
	char *file;
	unsigned line_number;
	bool line_unfinished;
	const char *limit_passed;
	struct vd_nccl_jobs done;
	struct vd_nccl_job job;
	struct vd_log_state state;
	/* The shell's state, which outlives a job. */
	struct vd_settings exported;
	struct vd_int memlock_bytes;
	char *memlock_line;
	bool after_ulimit, command_continues;
};

/* One message of NCCL. The pointers last until the next is read. */
struct vd_log_record {
	struct vd_nccl_host *host;
	struct vd_log_host *notes;
	struct vd_log_process *process;
	long thread;
	const char *message;
	bool torn; /* another process wrote before its end, or the file ends there */
};

/* "FILE:NUMBER: text" for the current line. _once leaves a slot that is already filled. */
char *vd_log_cite(const struct vd_nccl_reader *reader, const char *text);
void vd_log_cite_once(const struct vd_nccl_reader *reader, char **slot, const char *text);
/* Closes the current job, if it holds anything. */
void vd_log_next_job(struct vd_nccl_reader *reader);
/* Adds the host and the process if they are new. NULL past a limit. */
struct vd_log_process *vd_log_process(struct vd_nccl_reader *reader, const char *host, long pid);
/* The number after the first `label` in text. */
bool vd_log_number(const char *text, const char *label, long *value);
/* A copy of the word after the first `label`, up to a blank or one of `stops`; or NULL. */
char *vd_log_word(const char *text, const char *label, const char *stops);
void vd_log_add_once(struct vd_ints *list, int64_t value);

void vd_log_read_info(struct vd_nccl_reader *reader, const struct vd_log_record *record);
void vd_log_read_version(struct vd_nccl_reader *reader, const char *text);
void vd_log_set(struct vd_nccl_reader *reader, struct vd_settings *settings, const char *name,
		const char *value, const char *text);
/* These say whether the message or the line was theirs. */
bool vd_log_read_net(struct vd_nccl_reader *reader, const struct vd_log_record *record);
bool vd_log_read_graph(struct vd_nccl_reader *reader, const struct vd_log_record *record);
bool vd_log_read_event(struct vd_nccl_reader *reader, const char *host, const char *message,
		       bool warning);
bool vd_log_read_table(struct vd_nccl_reader *reader, const char *line);
bool vd_log_read_shell(struct vd_nccl_reader *reader, const char *line);

/* Gives the host the graph that was being printed, if that is the best one so far. */
void vd_log_end_graph(struct vd_nccl_host *host, struct vd_log_graph *draft, bool whole);

struct vd_nccl_test *vd_log_test(struct vd_nccl_reader *reader);
void vd_log_add_rank(struct vd_nccl_reader *reader, const char *host, long pid, long rank,
		     const char *gpu_model);
void vd_log_add_row(struct vd_nccl_reader *reader, struct vd_nccl_row row, const char *text);
/* Names the collective if text holds the name of a program of nccl-tests. */
void vd_log_name_collective(struct vd_nccl_reader *reader, const char *text);

#endif
