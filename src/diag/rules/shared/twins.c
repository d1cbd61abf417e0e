#include "diag/rules/shared/twins.h"

#include "base/units.h"
#include "diag/rules/shared/jobs.h"
#include "diag/workarounds.h"

/* Smaller messages measure latency, which differs from launch to launch. */
#define COMPARABLE_BYTES (64 * VD_MIB)

static double busbw_at(const struct vd_nccl_test *test, uint64_t size_bytes)
{
	if (test->largest.size_bytes == size_bytes)
		return test->largest.busbw_gbytes_s;
	vd_for_each(row, &test->rows) {
		if (row->size_bytes == size_bytes)
			return row->busbw_gbytes_s;
	}
	return 0;
}

struct vd_real vd_run_ratio(const struct vd_nccl_run *a, const struct vd_nccl_run *b)
{
	const struct vd_real unknown = { 0 };

	if (a == b || !a->busbw_gbytes_s.known || !b->busbw_gbytes_s.known || !a->nodes.known ||
	    a->nodes.value != b->nodes.value || a->ranks.value != b->ranks.value ||
	    !a->collective || !vd_same(a->collective, b->collective) ||
	    !vd_same(a->algorithm, b->algorithm))
		return unknown;

	const struct vd_nccl_test *first = a->job->test;
	const struct vd_nccl_test *second = b->job->test;
	uint64_t size_bytes = VD_MIN(first->largest.size_bytes, second->largest.size_bytes);

	if (size_bytes < COMPARABLE_BYTES || first->wrong_lines.count ||
	    second->wrong_lines.count || first->groups != second->groups ||
	    (a->job->hosts.count && b->job->hosts.count &&
	     !vd_same(a->job->hosts.at->gpu_model, b->job->hosts.at->gpu_model)))
		return unknown;

	double ours = busbw_at(first, size_bytes);
	double theirs = busbw_at(second, size_bytes);

	return ours > 0 && theirs > 0 ? vd_real(ours / theirs) : unknown;
}

static bool bears_on_speed(const char *name)
{
	return !vd_starts(name, "NCCL_DEBUG") && !vd_names_a_place(name);
}

void vd_add_differing_settings(const struct vd_nccl_job *a, const struct vd_nccl_job *b,
			       struct vd_strings *names)
{
	const struct vd_nccl_job *jobs[] = { a, b };

	for (size_t i = 0; i < VD_COUNT(jobs); i++) {
		vd_for_each(setting, &jobs[i]->settings) {
			if (bears_on_speed(setting->name) &&
			    !vd_same(setting->value,
				     vd_settings_get(&jobs[!i]->settings, setting->name)))
				vd_strings_add_once(names, setting->name);
		}
	}
}

struct vd_map vd_index_job_hosts(const struct vd_nccl_job *job)
{
	struct vd_map positions = { 0 };

	for (size_t i = 0; i < job->hosts.count; i++)
		vd_map_put(&positions, vd_or(job->hosts.at[i].name, ""), i);
	return positions;
}

bool vd_ran_within(const struct vd_nccl_run *run, const struct vd_map *hosts)
{
	size_t position;

	vd_for_each(host, &run->job->hosts) {
		if (!vd_map_get(hosts, vd_or(host->name, ""), &position))
			return false;
	}
	return true;
}

bool vd_on_same_hosts(const struct vd_nccl_run *a, const struct vd_nccl_run *b)
{
	vd_automap struct vd_map hosts = vd_index_job_hosts(b->job);

	return vd_ran_within(a, &hosts);
}

/* Of several twins it takes the fastest, so a gain must lie beyond the spread of repeats. */
struct vd_real vd_nccl_effect_of(const struct vd_verdict *v, const struct vd_nccl_run *run,
				 const char *name, const struct vd_nccl_run **twin)
{
	struct vd_real lowest = { 0 };

	vd_for_each(other, &v->views->nccl->nccl_runs) {
		vd_autostrings struct vd_strings names = { 0 };
		struct vd_real ratio = vd_run_ratio(run, other);

		if (!ratio.known || (lowest.known && ratio.value >= lowest.value))
			continue;
		vd_add_differing_settings(run->job, other->job, &names);
		if (names.count == 1 && vd_same(names.at[0], name) &&
		    vd_on_same_hosts(run, other)) {
			lowest = ratio;
			*twin = other;
		}
	}
	return lowest;
}

void vd_cite_runs(struct vd_finding *f, const struct vd_nccl_run *slow,
		  const struct vd_nccl_run *fast, double ratio)
{
	vd_nccl_cite(f, NULL, slow->job->test->largest_line);
	vd_nccl_cite(f, NULL, fast->job->test->largest_line);
	if (f->loss_share.value >= 1 - ratio)
		return;
	f->loss_share = vd_real(1 - ratio);
	if (!slow->network_gbytes_s.known || !fast->network_gbytes_s.known)
		return;
	f->loss_gbytes_s = vd_real((1 - ratio) * fast->network_gbytes_s.value);
	f->regained_gbytes_s = fast->network_gbytes_s;
}

bool vd_check_workaround(struct vd_verdict *v, const struct vd_nccl_run *run)
{
	const struct vd_workaround *workaround = vd_workaround_for(v->cause);
	const char *name = workaround->name, *value = vd_settings_get(&run->job->settings, name);
	const struct vd_nccl_run *twin = NULL;
	struct vd_real gain =
		value ? vd_nccl_effect_of(v, run, name, &twin) : (struct vd_real){ 0 };

	if (!twin ||
	    vd_cause_of_gain(name, vd_settings_get(&twin->job->settings, name), value) != v->cause)
		return false;
	/* Copies through host memory can be as slow as a slow way to the GPU. */
	if (gain.value <= 1 + VD_FALL_SHARE)
		return v->cause != VD_GPU_MEMORY_SLOW;

	struct vd_finding *f = vd_found(v, workaround->certainty, NULL, "%s", workaround->summary);
	vd_autofree char *command = vd_format("export %s=%s", name, value);
	vd_autofree char *undo = vd_format("unset %s", name);

	vd_cite(f, "%s=%s raises the bus bandwidth by %.0f%%", name, value, 100 * (gain.value - 1));
	vd_cite_runs(f, twin, run, 1 / gain.value);
	vd_fix(f, workaround->where, workaround->cure, .command = workaround->command);
	vd_advise_workaround(f, command, undo);
	return true;
}

struct vd_real vd_against_best_run(const struct vd_verdict *v, const struct vd_nccl_run *run,
				   const struct vd_nccl_run **best)
{
	struct vd_real lowest = { 0 };

	vd_for_each(other, &v->views->nccl->nccl_runs) {
		struct vd_real ratio = vd_run_ratio(run, other);

		if (ratio.known && (!lowest.known || ratio.value < lowest.value)) {
			lowest = ratio;
			*best = other;
		}
	}
	return lowest;
}
