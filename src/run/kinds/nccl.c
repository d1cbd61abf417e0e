#include "run/kinds/nccl.h"

static bool shows_start_up(const struct vd_nccl_job *job)
{
	vd_for_each(host, &job->hosts) {
		if (host->network || host->nics_line || host->started_line)
			return true;
	}
	return false;
}

static const char *kind_of(const struct vd_nccl_jobs *jobs)
{
	bool table = false;
	bool log = false;

	vd_for_each(job, jobs) {
		if (shows_start_up(job))
			return "nccl-log";
		table |= job->test && (job->test->rows.count || job->hosts.count);
		log |= job->hosts.count || job->events.count || job->version;
	}
	return table ? "nccl-tests" : log ? "nccl-log" : "nccl-settings";
}

static const char *what_is_amiss(const struct vd_nccl_job *job)
{
	if (!job->test || job->test->finished || (!job->hosts.count && !job->test->rows.count))
		return NULL;
	if (vd_nccl_find_event(job, VD_NCCL_TEST_FAILED, NULL))
		return "nccl-tests failed before its end";
	return "nccl-tests did not reach its end: it hung or was stopped, or the file is cut short";
}

void vd_nccl_take_jobs(struct vd_nccl_jobs *jobs, struct vd_reading *reading)
{
	vd_set(&reading->input->kind, kind_of(jobs));
	vd_for_each(job, jobs) {
		if (what_is_amiss(job))
			vd_set(&reading->input->note, what_is_amiss(job));
		job->in_guest =
			reading->marks.side == VD_SIDE_VM || reading->marks.role == VD_ROLE_GUEST;
		vd_nccl_jobs_add(&reading->evidence->nccl_jobs, job);
	}
}

static int read_json(const struct vd_text *text, struct vd_reading *reading, struct vd_error *err)
{
	vd_autojobs struct vd_nccl_jobs jobs = { 0 };

	if (vd_nccl_read_tests_json(text, &jobs, err))
		return -1;
	vd_nccl_take_jobs(&jobs, reading);
	return 0;
}

const struct vd_kind vd_nccl_kinds[] = {
	{ "nccl-tests", vd_nccl_is_tests_json, read_json },
	{ 0 },
};
