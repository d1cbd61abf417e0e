#include "run/rdma_inquiry.h"

#include "base/units.h"
#include "run/culprit.h"
#include "run/rdma_follow.h"

/* The range of `ib_write_bw -a`. */
#define SMALLEST_SWEPT_BYTES 2
#define LARGEST_SWEPT_BYTES (8 * VD_MIB)
#define SWEEP_SECONDS 0.5

#define SEARCH_FROM_NODES 3

static int sweep_sizes(struct vd_rdma_session *session, struct vd_rdma_round round,
		       struct vd_error *err)
{
	uint64_t largest_bytes =
		round.load.size_bytes ? round.load.size_bytes : LARGEST_SWEPT_BYTES;

	if (round.load.seconds <= 0)
		round.load.seconds = SWEEP_SECONDS;
	for (uint64_t size_bytes = SMALLEST_SWEPT_BYTES;; size_bytes *= 2) {
		round.load.size_bytes = VD_MIN(size_bytes, largest_bytes);

		vd_autofree char *step =
			vd_format("size %s", vd_size_text(round.load.size_bytes).text);

		round.step = step;

		const struct vd_rdma_run *run = vd_rdma_measure(session, &round, err);

		if (!run)
			return -1;
		if (size_bytes >= largest_bytes || !vd_run_has_rate(run))
			return 0;
	}
}

static int compare_registrations(struct vd_rdma_session *session, struct vd_rdma_round round,
				 struct vd_error *err)
{
	for (enum vd_registration way = VD_REGISTER_DMABUF; way <= VD_REGISTER_PEERMEM; way++) {
		round.step = vd_registration_names[way];
		round.load.registration = way;
		if (!vd_rdma_measure(session, &round, err))
			return -1;
	}
	return 0;
}

static size_t able_nodes(const struct vd_cluster *cluster, const struct vd_rdma_session *session)
{
	size_t able = 0;

	for (size_t i = 0; i < vd_cluster_size(cluster); i++)
		able += vd_rdma_nic_count(session, i) > 0;
	return able;
}

static bool wants_search(const struct vd_rdma_round *round)
{
	return !round->ring && !round->one_way && !round->one_at_a_time && !round->load.latency;
}

static int measure(struct vd_cluster *cluster, struct vd_rdma_session *session,
		   const struct vd_rdma_inquiry *inquiry, struct vd_evidence *evidence,
		   struct vd_error *err)
{
	struct vd_rdma_round round = inquiry->round;
	bool many = able_nodes(cluster, session) >= SEARCH_FROM_NODES;
	size_t first_run = evidence->rdma_runs.count;

	round.step = round.load.latency	  ? "latency" :
		     round.load.like_nccl ? "like-nccl" :
					    "bandwidth";
	if (inquiry->all_sizes)
		return sweep_sizes(session, round, err);
	if (inquiry->compare_registrations)
		return compare_registrations(session, round, err);
	if (many && wants_search(&round) && (inquiry->all_pairs || !inquiry->no_follow_up)) {
		if (vd_culprit_search(cluster, session, &round, inquiry->all_pairs, evidence, err))
			return -1;
	} else if (!vd_rdma_measure(session, &round, err)) {
		return -1;
	}
	if (!inquiry->no_follow_up && !round.load.latency &&
	    first_run < evidence->rdma_runs.count &&
	    vd_rdma_follow_up(cluster, session, &round, evidence, first_run, err))
		return -1;
	if (!inquiry->cross_rail)
		return 0;
	round.step = "cross-rail";
	round.rail_shift = 1;
	return vd_rdma_measure(session, &round, err) ? 0 : -1;
}

/* Faults that may have no finding to stand for them, and must not end in a clean exit. */
static bool only_stops_measuring(const struct vd_rdma_run *run, const struct vd_fault *fault)
{
	return fault->kind == VD_FAULT_SETUP || fault->kind == VD_FAULT_DEVICE ||
	       fault->kind == VD_FAULT_GPU_MEMORY ||
	       (fault->kind == VD_FAULT_GPU_REGISTRATION && run->load.registration) ||
	       fault->kind == VD_FAULT_TRANSFER;
}

static const char *first_gap(const struct vd_rdma_run *run)
{
	vd_for_each(flow, &run->flows)
		if (only_stops_measuring(run, &flow->fault))
			return vd_or(flow->fault.text, "a flow failed");
	vd_for_each(left, &run->left_out)
		if (left->fault == VD_FAULT_DEVICE)
			return left->reason;
	return vd_run_has_rate(run) ? NULL : "no flow could be measured";
}

int vd_rdma_inquire(struct vd_cluster *cluster, const struct vd_rdma_inquiry *inquiry,
		    struct vd_evidence *evidence, const struct vd_progress *progress,
		    struct vd_error *err)
{
	vd_auto(vd_rdma_session) struct vd_rdma_session *session =
		vd_rdma_session_new(cluster, evidence, &inquiry->choice, progress, err);

	if (!session || measure(cluster, session, inquiry, evidence, err))
		return -1;
	vd_for_each(run, &evidence->rdma_runs) {
		const char *gap = run->follow_up ? NULL : first_gap(run);

		if (gap) {
			vd_evidence_skip(evidence, run->step, true, "%s", gap);
			break;
		}
	}
	return 0;
}
