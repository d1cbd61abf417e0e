#include "run/jobs.h"

#include "nccl/library.h"
#include "run/collect.h"

static json_t *collect(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_machine) struct vd_machine *machine = vd_new(struct vd_machine);

	(void)state;
	(void)err;
	vd_collect(machine, (unsigned)json_integer_value(json_object_get(request, "what")));
	if (machine->pci && json_is_true(json_object_get(request, "firmware")))
		vd_pci_collect_firmware(machine->pci);
	return vd_struct_to_json(&vd_machine_type, machine);
}

/* Loading NCCL opens no CUDA context. */
static json_t *nccl_version(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_nccl) struct vd_nccl *nccl = vd_nccl_new(NULL, err);

	(void)state;
	(void)request;
	if (!nccl)
		return json_string("none from 2.12 on");
	return json_sprintf("%d.%d.%d", nccl->version / 10000, nccl->version / 100 % 100,
			    nccl->version % 100);
}

const struct vd_verb vd_capture_verbs[] = {
	{ "capture.collect", collect },
	{ "capture.nccl", nccl_version },
	{ 0 },
};
