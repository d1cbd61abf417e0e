#include "diag/unexplained/figures.h"

#include "base/units.h"

#define MOST_CITED 8

struct figure {
	const struct vd_grading *grading;
	double gbytes_s;
	const char *subject;
	const char *line; /* that shows it; may be NULL */
	const char *advice, *command;
	const char *node; /* the one that it was measured in; may be NULL */
};

/*
 * A cause of unknown size may be the whole loss. One that is small or only suspected is not. Where
 * the budget has charged NCCL's own fall, its rule judges what is left.
 */
static bool has_a_cause(const struct vd_findings *found, const struct vd_budget_view *view)
{
	if (vd_budget_has_step(view, VD_STEP_NCCL) &&
	    view->budget->steps.at[view->budget->steps.count - 1].finding)
		return true;
	vd_for_each(finding, found) {
		if (finding->severity != VD_NOTE && finding->cause != VD_MTU_SMALL &&
		    finding->cause != VD_TWO_NODE_MISREAD &&
		    vd_cause(finding->cause)->usual_loss > 0 &&
		    (finding->certainty != VD_SUSPECTED || finding->cause == VD_SOCKET_FALLBACK ||
		     finding->cause == VD_SLOW_NODE))
			return true;
	}
	return false;
}

/* A fault in the network does not slow the GPUs of one node. */
static bool has_a_cause_in(const struct vd_findings *found, const struct vd_verdict *v,
			   const char *node)
{
	vd_for_each(finding, found) {
		enum vd_cause_id cause = finding->cause;

		if (finding->severity != VD_NOTE &&
		    vd_finding_may_be_on(v->model->evidence, finding, node) &&
		    (cause == VD_NVLINK_MISSING || cause == VD_GPU_COPY_SLOW ||
		     cause == VD_GPU_PCIE_SLOW || cause == VD_NCCL_SETTING_HARMFUL ||
		     cause == VD_SLOW_NODE))
			return true;
	}
	return false;
}

static void report(struct vd_verdict *v, const struct figure *figure)
{
	const struct vd_expected *expected = figure->grading->expected;
	struct vd_finding *f = vd_found(
		v, expected->assumed.count ? VD_SUSPECTED : VD_MEASURED, figure->subject,
		"The bandwidth is under %s, and no finding accounts for it.",
		figure->grading->by_pass_mark ? "the pass mark" : "what this hardware should give");
	double share = 1 - figure->gbytes_s / expected->low_gbytes_s;

	vd_finding_add(&f->nodes, figure->node);
	if (f->evidence.count < MOST_CITED) {
		vd_cite(f, "%s: %s GB/s, against at least %s with %s", figure->subject,
			vd_number_text(figure->gbytes_s).text,
			vd_number_text(expected->low_gbytes_s).text, expected->limited_by);
		if (figure->line)
			vd_cite(f, "%s", figure->line);
	}
	vd_for_each(assumed, &expected->assumed)
		vd_cite(f, "It is assumed that %s.", *assumed);
	if (share > f->loss_share.value)
		f->loss_share = vd_real(share);
	vd_fix(f, VD_AT_JOB, figure->advice, .command = figure->command);
}

/* Gives whether the figure was decided. */
static bool judge(struct vd_verdict *v, bool explained, const struct figure *figure)
{
	const struct vd_grading *grading = figure->grading;

	if (grading->grade == VD_GRADE_SLOW && !explained)
		report(v, figure);
	else if (grading->grade == VD_GRADE_UNDECIDED)
		vd_no_evidence(v, "%s", grading->missing);
	return grading->grade == VD_GRADE_SLOW || grading->grade == VD_GRADE_AS_EXPECTED;
}

static void advise_on_collective(struct figure *figure, bool one_node)
{
	figure->advice = one_node ?
				 "Measure the link between each pair of GPUs on that node." :
				 "Measure layer by layer, to see at which one the bandwidth goes.";
	figure->command = one_node ? "vmdiag gpu" : "vmdiag check -N 2";
}

static bool judge_collectives(const struct vd_findings *found, struct vd_verdict *v, bool explained)
{
	bool judged = false;

	vd_for_each(run, &v->views->nccl->nccl_runs) {
		struct figure figure = { &run->grading, run->busbw_gbytes_s.value,
					 vd_or(run->file, "the job"),
					 run->job->test ? run->job->test->largest_line : NULL };

		advise_on_collective(&figure, run->nodes.value == 1);
		judged |= judge(v, explained, &figure);
	}
	vd_for_each(table, &v->views->sweep->sweeps) {
		const struct vd_reals *rates = &table->rows.at->busbw_by_size_gbytes_s;
		const struct vd_strings *nodes = &table->sweep->nodes;
		struct figure figure = { &table->grading,
					 rates->count ? rates->at[rates->count - 1] : 0,
					 nodes->count == 1 ? nodes->at[0] : "NCCL" };

		advise_on_collective(&figure, nodes->count == 1);
		if (vd_sweep_is_inside_a_node(v->views->sweep, table)) {
			/* It clears its node's links, and not the network. */
			figure.node = nodes->at[0];
			if (table->grading.grade == VD_GRADE_SLOW &&
			    !has_a_cause_in(found, v, figure.node))
				report(v, &figure);
		} else {
			judged |= judge(v, explained, &figure);
		}
	}
	return judged;
}

static bool judge_links(struct vd_verdict *v, bool explained)
{
	bool judged = false;

	vd_for_each(row, &v->views->rdma->flows) {
		judged |=
			judge(v, explained,
			      &(struct figure){ &row->grading, vd_gbps_to_gbytes_s(row->gbps.value),
						vd_or(row->run->file, "perftest"), NULL,
						"Measure the NICs together with their links and "
						"counters.",
						"vmdiag rdma -N 2" });
	}
	vd_for_each(all, &v->views->gpu->gpu_ceilings) {
		const struct vd_copy_grade *kinds[] = { all->host_copies, all->peer_copies };

		for (size_t i = 0; i < VD_COUNT(kinds); i++) {
			if (kinds[i])
				judged |= judge(
					v, explained,
					&(struct figure){ &kinds[i]->grading, kinds[i]->gbytes_s,
							  kinds[i]->copy, NULL,
							  "Measure the copies together with "
							  "the GPUs' links.",
							  "vmdiag gpu" });
		}
	}
	return judged;
}

bool vd_check_slow_figures(const struct vd_findings *found, struct vd_verdict *v)
{
	bool explained = has_a_cause(found, v->views->budget);
	bool judged = judge_collectives(found, v, explained);

	return judge_links(v, explained) || judged;
}
