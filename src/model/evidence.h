/* Everything that was collected, measured or read. Every result saves it whole. */
#ifndef VD_MODEL_EVIDENCE_H
#define VD_MODEL_EVIDENCE_H

#include "base/settings.h"
#include "cluster/roster.h"
#include "gpu/copies.h"
#include "gpu/facts.h"
#include "nccl/job.h"
#include "nccl/sweep.h"
#include "nccl/trace.h"
#include "node/facts.h"
#include "node/job.h"
#include "node/ranks.h"
#include "node/role.h"
#include "node/storage.h"
#include "node/tcp.h"
#include "pci/facts.h"
#include "rdma/counters.h"
#include "rdma/mlxlink.h"
#include "rdma/pair_matrix.h"
#include "rdma/ports.h"
#include "rdma/run.h"
#include "topo/facts.h"

/* As marked by --host and --vm. */
enum vd_side {
	VD_SIDE_UNKNOWN,
	VD_SIDE_HOST,
	VD_SIDE_VM
};
extern const char *const vd_side_names[];

/* Each kind of fact is NULL until some evidence gives it. */
struct vd_machine {
	char *name; /* the node's name; for files that do not tell it "host", "vm" or "machine" */
	bool unnamed; /* the name is one of those stand-ins, or a file's */
	enum vd_side side;
	enum vd_role stated_role; /* from --role; the facts may tell the role where this does not */
	struct vd_node_facts *node;
	struct vd_pci_facts *pci;
	struct vd_topo_facts *topo;
	struct vd_port_facts *ports;
	struct vd_phy_facts *phy;
	struct vd_counter_facts *counters;
	struct vd_gpu_facts *gpu;
	struct vd_gpu_copies *gpu_copies;
	struct vd_pair_matrix *pair_matrix;
	struct vd_step_ranks *step;
	struct vd_running_job *job;
};
VD_DECLARE(vd_machine)

struct vd_input {
	char *file;
	char *kind; /* "unknown" for a file that is of no kind that vmdiag reads */
	struct vd_int line; /* where this part of a transcript starts */
	char *machine;
	char *unused; /* why it was set aside, if it was */
	struct vd_bool unread; /* it was damaged, locked or over a limit, so it may hold anything */
	char *note; /* what else the user should know, such as that it was cut short */
};
VD_DECLARE(vd_input)

/* A measurement that was not made. */
struct vd_skipped {
	char *step;
	char *reason;
	bool asked; /* the user asked for it, so the exit status is 3 */
};

/* What the user said on the command line. */
struct vd_stated {
	struct vd_int nodes; /* --nodes */
	struct vd_int nics; /* --nics: so many in each node, of this rate */
	struct vd_real nic_gbps;
	struct vd_real min_busbw_gbytes_s; /* --min-busbw */
};

struct vd_evidence {
	VD_ARRAY(struct vd_input) inputs;
	VD_ARRAY(struct vd_machine) machines;
	struct vd_settings settings; /* from --env */
	struct vd_real link_rate_gbps; /* from --link-rate */
	struct vd_stated stated;
	struct vd_roster *roster; /* the launcher and its agents */
	VD_ARRAY(struct vd_rdma_run) rdma_runs;
	/* Of each step that ran twice, the run that does not count. No rule reads them. */
	VD_ARRAY(struct vd_rdma_run) rdma_runs_set_aside;
	struct vd_nccl_jobs nccl_jobs;
	VD_ARRAY(struct vd_torch_trace) traces;
	struct vd_sweeps sweeps;
	struct vd_sweeps fix_sweeps; /* the stages in which `check` tried fixes */
	char *repaired_file; /* where the topology file that they tried is kept */
	VD_ARRAY(struct vd_tcp_run) tcp_runs;
	VD_ARRAY(struct vd_storage_run) storage_runs;
	VD_ARRAY(struct vd_skipped) skipped;
	char *baseline_file;
	struct vd_evidence *baseline;

	/* The positions of the first `indexed` machines, by name. A copy starts with none. */
	struct vd_ints by_name;
	size_t indexed;
};
VD_DECLARE(vd_evidence)

/* Whether two names are one node's. NCCL and Slurm cut a name at its first dot. */
bool vd_same_node(const char *a, const char *b);
/* NULL if there is none. */
struct vd_machine *vd_machine_find(const struct vd_evidence *evidence, const char *name);
/* The same for a name that may have been cut at its first dot. */
struct vd_machine *vd_machine_find_short(const struct vd_evidence *evidence, const char *name);
/* Adds the machine if it is new, which moves the others. One added otherwise is slow to find. */
struct vd_machine *vd_machine_get(struct vd_evidence *evidence, const char *name);
/* Must follow the removal or the renaming of machines. */
void vd_machines_reindex(struct vd_evidence *evidence);
/* The facts that a machine's member points to, made empty if it had none: vd_ensure(m->pci). */
#define vd_ensure(facts) ((facts) ? (facts) : ((facts) = vd_alloc(1, sizeof(*(facts)))))

void vd_evidence_skip(struct vd_evidence *evidence, const char *step, bool asked,
		      const char *format, ...) VD_PRINTF(4, 5);
/* The first step that was asked for and not made, which makes a result incomplete; or NULL. */
const struct vd_skipped *vd_evidence_missing(const struct vd_evidence *evidence);
/* Takes back what vd_evidence_skip() said of a step. */
void vd_evidence_unskip(struct vd_evidence *evidence, const char *step);

#endif
