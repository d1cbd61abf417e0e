#include "run/kinds.h"

static bool recognise_output(const struct vd_text *text)
{
	vd_autojobs struct vd_nccl_jobs jobs = { 0 };

	return vd_nccl_read(text, &jobs, NULL) || jobs.count;
}

static int read_output(const struct vd_text *text, struct vd_reading *reading, struct vd_error *err)
{
	return vd_nccl_read(text, (struct vd_nccl_jobs *)&reading->evidence->nccl_jobs, err);
}

static int read_json(const struct vd_text *text, struct vd_reading *reading, struct vd_error *err)
{
	return vd_nccl_read_tests_json(text, (struct vd_nccl_jobs *)&reading->evidence->nccl_jobs,
				       err);
}

const struct vd_kind vd_nccl_kinds[] = {
	{ "nccl-tests", vd_nccl_is_tests_json, read_json },
	{ "nccl-log", recognise_output, read_output },
	{ 0 },
};
