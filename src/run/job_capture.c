#include "run/jobs.h"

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

const struct vd_verb vd_capture_verbs[] = {
	{ "capture.collect", collect },
	{ 0 },
};
