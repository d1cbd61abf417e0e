/* Which finding each fall of the budget is put down to. */
#include "diag/views/budget.h"

#include "base/map.h"
#include "model/role.h"

/* A smaller fall is within the noise of one measurement, and is blamed on nothing. */
#define NOISE_SHARE 0.05

static bool was_measured(const struct vd_budget *budget, enum vd_step rung)
{
	vd_for_each(step, &budget->steps) {
		if (step->rung == rung)
			return true;
	}
	return false;
}

bool vd_budget_has_step(const struct vd_budget_view *view, enum vd_step rung)
{
	return view && view->budget && was_measured(view->budget, rung);
}

/* A step also takes the falls of the steps just before it that were not measured. */
static enum vd_step first_rung_of(const struct vd_budget *budget, const struct vd_budget_step *step)
{
	enum vd_step rung = step->rung;

	while (rung > VD_STEP_ONE_NIC_HOST && !was_measured(budget, rung - 1))
		rung--;
	return rung;
}

static bool was_on_gpu(const struct vd_budget_step *step)
{
	return step->rung == VD_STEP_NCCL || step->on_gpu;
}

static bool accounts_for(const struct vd_finding *finding, const struct vd_budget *budget,
			 const struct vd_budget_step *step)
{
	/* Of a slow rail, only the end that is at fault can be in doubt. */
	bool in_doubt = finding->certainty == VD_SUSPECTED && finding->cause != VD_SLOW_RAIL;

	if (finding->severity == VD_NOTE ||
	    (finding->trial_result == VD_TRIAL_NO_GAIN && step->rung == VD_STEP_NCCL))
		return false;
	if (finding->trial_result == VD_TRIAL_PROVEN && step->rung == VD_STEP_NCCL)
		return true;
	/* A workaround that won the fall back shows where it went, though not why. */
	if (finding->regained_gbytes_s.known && step->rung != VD_STEP_CEILING &&
	    !finding->trial_result)
		return was_on_gpu(step) || finding->cause == VD_PATH_COLLISION;
	if (in_doubt)
		return false;
	if (finding->cause == VD_WRONG_NIC && step->rung == VD_STEP_CEILING && step->node)
		return false;
	if (!was_on_gpu(step) && vd_cause_needs_gpu_memory(finding->cause))
		return false;
	for (enum vd_step rung = first_rung_of(budget, step); rung <= step->rung; rung++) {
		if (vd_cause_accounts_for(finding->cause, rung))
			return true;
	}
	return false;
}

/* How far down the ladder a cause would first be felt. */
static enum vd_step first_felt(enum vd_cause_id cause)
{
	/* A rail that NCCL is not given lowers the ceiling of its job, and of no other step. */
	enum vd_step rung = cause == VD_WRONG_NIC ? VD_STEP_NCCL : VD_STEP_CEILING;

	while (rung < VD_STEP_NCCL && !vd_cause_accounts_for(cause, rung))
		rung++;
	return rung;
}

static void add_nodes_of_run(struct vd_map *nodes, const struct vd_rdma_run *run)
{
	vd_for_each(flow, &run->flows) {
		vd_map_put(nodes, vd_or(flow->from.node, ""), 0);
		vd_map_put(nodes, vd_or(flow->to.node, ""), 0);
	}
	vd_for_each(left, &run->left_out) {
		if (left->fault)
			vd_map_put(nodes, vd_or(left->node, ""), 0);
	}
}

/*
 * Machines that are known by name, host no guest, and took no part in the step's run or, if it has
 * none, in any of vmdiag's own. Of three nodes, the steps in pairs leave one idle.
 */
static void find_bystanders(const struct vd_evidence *evidence, const struct vd_budget_step *step,
			    struct vd_map *bystanders)
{
	vd_automap struct vd_map measured = { 0 };
	bool any = false;

	vd_map_clear(bystanders);
	vd_for_each(run, &evidence->rdma_runs) {
		if (!step->run || run == step->run)
			add_nodes_of_run(&measured, run);
		any |= run->step != NULL;
	}
	for (size_t i = 0; !step->run && i < evidence->sweeps.count; i++) {
		vd_for_each(node, &evidence->sweeps.at[i].nodes)
			vd_map_put(&measured, *node, 0);
		any = true;
	}
	vd_for_each(machine, &evidence->machines) {
		if (any && !machine->unnamed && vd_machine_runs_jobs(machine) &&
		    !vd_map_get(&measured, machine->name, NULL))
			vd_map_put(bystanders, machine->name, 0);
	}
}

static bool is_only_on(const struct vd_finding *finding, const struct vd_map *machines)
{
	vd_for_each(node, &finding->nodes) {
		if (!vd_map_get(machines, *node, NULL))
			return false;
	}
	return finding->nodes.count > 0;
}

/* What is known while the falls are charged, one step after the other. */
struct ledger {
	const struct vd_budget *budget;
	struct vd_findings *ranked;
	struct vd_map bystanders;
	double *costs; /* so far, for each finding */
	bool *spent; /* at this step: it has been charged, or is a symptom of one that has */
};

/*
 * A cause that the earlier steps would have shown has less claim to a later fall than one that this
 * step is the first to meet, unless it is that one's own cause.
 */
static struct vd_finding *likeliest(const struct ledger *ledger, const struct vd_budget_step *step)
{
	enum vd_step first = first_rung_of(ledger->budget, step);
	struct vd_finding *best = NULL;

	vd_for_each(finding, ledger->ranked) {
		if (ledger->spent[finding - ledger->ranked->at] ||
		    !accounts_for(finding, ledger->budget, step) ||
		    (!step->source && is_only_on(finding, &ledger->bystanders)))
			continue;
		if (!best ||
		    (first_felt(best->cause) < first && first_felt(finding->cause) >= first &&
		     !vd_strings_has(&best->chain, finding->id)))
			best = finding;
	}
	return best;
}

static bool concerns_end(const struct vd_finding *finding, const struct vd_flow_end *end)
{
	return (!finding->nodes.count || vd_strings_has(&finding->nodes, end->node)) &&
	       (!finding->nics.count || vd_strings_has(&finding->nics, end->nic));
}

/*
 * The level of the flows that a fault of some nodes or NICs leaves alone: mending it brings the
 * others no higher. Unknown if it touches every flow, or none, as a hypervisor's names do.
 */
static struct vd_real level_beside(const struct vd_finding *finding,
				   const struct vd_budget_step *step)
{
	size_t touched = 0, spared = 0;
	double sum_gbps = 0;

	for (size_t i = 0; step->run && i < step->run->flows.count; i++) {
		const struct vd_flow *flow = &step->run->flows.at[i];

		if (concerns_end(finding, &flow->from) || concerns_end(finding, &flow->to)) {
			touched++;
		} else if (vd_flow_measured(flow)) {
			spared++;
			sum_gbps += flow->gbps.value;
		}
	}
	if (!spared || (!touched && finding->cause != VD_NODE_UNREACHABLE))
		return (struct vd_real){ 0 };
	return vd_real(vd_gbps_to_gbytes_s(sum_gbps / (double)spared) * (double)step->nics);
}

/* The trial may have run on fewer nodes than NCCL's step, and from a higher baseline. */
static double won_back(const struct vd_finding *finding, const struct vd_budget_step *step,
		       double charged_gbytes_s)
{
	double most = finding->regained_gbytes_s.value - step->level_gbytes_s;

	if (step->rung == VD_STEP_NCCL && finding->loss_gbytes_s.known)
		return VD_MIN(most, finding->loss_gbytes_s.value - charged_gbytes_s);
	return most;
}

/* The step measures that very fault, of which a way round through host memory wins only a part. */
static bool is_its_own_step(const struct vd_finding *finding, const struct vd_budget_step *step)
{
	if (step->rung == VD_STEP_ONE_NIC_GPU_SOURCE && finding->cause == VD_GDR_READ_SLOW)
		return true;
	return finding->cause == VD_GPU_MEMORY_SLOW && (step->rung == VD_STEP_ONE_NIC_GPU_SOURCE ||
							step->rung == VD_STEP_ONE_NIC_GPU_TARGET);
}

/* The most that the finding can have cost at this step. */
static double most_cost(const struct ledger *ledger, const struct vd_finding *finding,
			const struct vd_budget_step *step)
{
	double before = step->level_gbytes_s + step->fall_gbytes_s;
	double so_far = ledger->costs[finding - ledger->ranked->at];
	double most_loss = vd_cause(finding->cause)->most_loss;
	struct vd_real beside = level_beside(finding, step);
	double most = step->fall_gbytes_s;

	if (finding->regained_gbytes_s.known)
		return is_its_own_step(finding, step) ? most : won_back(finding, step, so_far);
	/* NCCL runs without a node that is lost, at whatever rate the others have. */
	if (finding->cause == VD_NODE_UNREACHABLE && step->rung == VD_STEP_NCCL)
		return 0;
	/* The search has measured how far the node lags behind the others. */
	if (finding->cause == VD_SLOW_NODE && !beside.known)
		most_loss = finding->loss_share.value;
	if (most_loss > 0)
		most = most_loss * (before + so_far) - so_far;
	return beside.known ? VD_MIN(most, beside.value - step->level_gbytes_s) : most;
}

static void charge(struct ledger *ledger, struct vd_budget_step *step)
{
	const struct vd_findings *ranked = ledger->ranked;
	double noise = NOISE_SHARE * (step->level_gbytes_s + step->fall_gbytes_s);
	double left = step->fall_gbytes_s;

	memset(ledger->spent, 0, ranked->count * sizeof(*ledger->spent));
	for (struct vd_finding *finding; left > 0 && (finding = likeliest(ledger, step));) {
		double cost = VD_MIN(left, most_cost(ledger, finding, step));

		ledger->spent[finding - ranked->at] = true;
		if (cost < left && cost <= noise)
			continue;
		/* What is left within the noise is not worth a line of its own. */
		cost = left - cost <= noise ? left : cost;
		left -= cost;
		ledger->costs[finding - ranked->at] += cost;
		finding->charged_beyond_trial |= finding->regained_gbytes_s.known &&
						 is_its_own_step(finding, step) &&
						 cost - won_back(finding, step, 0) > noise;
		step->unproven |=
			step->rung != VD_STEP_CEILING && !vd_finding_cost_is_proven(finding);
		vd_strings_add_once(&step->findings, finding->id);
		if (!step->finding)
			step->finding = vd_copy(finding->id);
		vd_for_each(other, ranked)
			ledger->spent[other - ranked->at] |=
				(other->cause == finding->cause &&
				 vd_cause(other->cause)->most_loss > 0) ||
				vd_strings_has(&finding->chain, other->id);
	}
	step->unexplained = left > 0 && step->rung != VD_STEP_CEILING;
	step->unexplained_gbytes_s = step->unexplained ? left : 0;
}

static bool is_beyond_noise(const struct vd_budget_step *step)
{
	if (step->rung == VD_STEP_CEILING)
		return step->fall_gbytes_s > 0;
	return step->fall_gbytes_s > NOISE_SHARE * (step->level_gbytes_s + step->fall_gbytes_s) &&
	       !step->within_noise;
}

void vd_budget_account(struct vd_budget *budget, const struct vd_evidence *evidence,
		       struct vd_findings *ranked)
{
	double top_gbytes_s = budget->measured_gbytes_s.value + budget->lost_gbytes_s;
	vd_autofree double *costs = vd_alloc(ranked->count, sizeof(*costs));
	vd_autofree bool *spent = vd_alloc(ranked->count + 1, sizeof(*spent));
	struct ledger ledger = { budget, ranked, .costs = costs, .spent = spent };

	vd_for_each(step, &budget->steps) {
		if (!is_beyond_noise(step))
			continue;
		find_bystanders(evidence, step, &ledger.bystanders);
		charge(&ledger, step);
		budget->unexplained_gbytes_s += step->unexplained_gbytes_s;
	}
	vd_map_clear(&ledger.bystanders);
	/* A loss is counted once: what the budget measured replaces each rule's own estimate. */
	for (size_t i = 0; i < ranked->count; i++) {
		ranked->at[i].loss_gbytes_s = (struct vd_real){ costs[i] > 0, costs[i] };
		if (costs[i] > 0)
			ranked->at[i].loss_share = vd_real(costs[i] / top_gbytes_s);
	}
}
