/* Which finding each fall of the budget is put down to. */
#include "diag/budget_view.h"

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

	if (finding->severity == VD_NOTE || in_doubt)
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
	enum vd_step rung = VD_STEP_CEILING;

	while (rung < VD_STEP_NCCL && !vd_cause_accounts_for(cause, rung))
		rung++;
	return rung;
}

/*
 * A cause that the earlier steps would have shown has less claim to a later fall than one that this
 * step is the first to meet, unless it is that one's own cause.
 */
static struct vd_finding *likeliest(const struct vd_budget *budget,
				    const struct vd_budget_step *step, struct vd_findings *ranked)
{
	enum vd_step first = first_rung_of(budget, step);
	struct vd_finding *best = NULL;

	vd_for_each(finding, ranked) {
		if (!accounts_for(finding, budget, step))
			continue;
		if (!best ||
		    (first_felt(best->cause) < first && first_felt(finding->cause) >= first &&
		     !vd_strings_has(&best->chain, finding->id)))
			best = finding;
	}
	return best;
}

static bool is_beyond_noise(const struct vd_budget_step *step)
{
	if (step->rung == VD_STEP_CEILING)
		return step->fall_gbytes_s > 0;
	return step->fall_gbytes_s > NOISE_SHARE * (step->level_gbytes_s + step->fall_gbytes_s) &&
	       step->fall_gbytes_s > step->spread_gbytes_s.value;
}

void vd_budget_account(struct vd_budget *budget, struct vd_findings *ranked)
{
	double top_gbytes_s = budget->measured_gbytes_s.value + budget->lost_gbytes_s;
	vd_autofree double *costs = vd_alloc(ranked->count, sizeof(*costs));

	vd_for_each(step, &budget->steps) {
		if (!is_beyond_noise(step))
			continue;

		struct vd_finding *finding = likeliest(budget, step, ranked);

		if (finding) {
			step->finding = vd_copy(finding->id);
			costs[finding - ranked->at] += step->fall_gbytes_s;
		} else if (step->rung != VD_STEP_CEILING) {
			step->unexplained = true;
			budget->unexplained_gbytes_s += step->fall_gbytes_s;
		}
	}
	/* A loss is counted once: what the budget measured replaces each rule's own estimate. */
	for (size_t i = 0; i < ranked->count; i++) {
		ranked->at[i].loss_gbytes_s = (struct vd_real){ costs[i] > 0, costs[i] };
		if (costs[i] > 0)
			ranked->at[i].loss_share = vd_real(costs[i] / top_gbytes_s);
	}
}
