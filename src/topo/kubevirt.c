/* KubeVirt's VirtualMachine, by staging/src/kubevirt.io/api/core/v1/schema.go of 1.9.0. */
#include "base/units.h"
#include "topo/document.h"
#include "topo/platforms.h"
#include "topo/writers.h"

#include <math.h>

bool vd_topo_kubevirt_detect(const char *text)
{
	return vd_has(text, "kubevirt.io/v1") && vd_has(text, "VirtualMachine") &&
	       vd_has(text, "apiVersion") && !vd_has(text, "</domain>");
}

static bool is_vm(json_t *object)
{
	const char *kind = vd_document_text(object, "kind");

	return vd_same(kind, "VirtualMachine") || vd_same(kind, "VirtualMachineInstance");
}

/* Of a VM and its instance, the instance counts: it holds what an instance type adds. */
static int take(json_t **found, json_t *object, struct vd_error *err)
{
	if (!is_vm(object))
		return 0;
	if (*found && !vd_same(vd_document_text(*found, "metadata.name"),
			       vd_document_text(object, "metadata.name")))
		return vd_fail(err, VD_ERR_INPUT,
			       "it defines several VMs; give each in a file of its own");
	if (!*found || vd_ends(vd_document_text(object, "kind"), "Instance"))
		*found = object;
	return 0;
}

static int find_vm(json_t *documents, json_t **found, struct vd_error *err)
{
	json_t *document, *item;
	size_t i, j;

	json_array_foreach(documents, i, document) {
		json_t *items = vd_document_at(document, "items");

		if (take(found, document, err))
			return -1;
		json_array_foreach(items, j, item)
			if (take(found, item, err))
				return -1;
	}
	if (!*found)
		return vd_fail(err, VD_ERR_INPUT,
			       "it holds no VirtualMachine or VirtualMachineInstance");
	return 0;
}

/* Kubernetes' quantities: "64Gi", "1.5T", "500m". If it is absent, *amount stays. */
static int read_quantity(json_t *spec, const char *path, struct vd_int *amount,
			 struct vd_error *err)
{
	static const struct {
		const char *suffix;
		double factor;
	} units[] = { { "", 1 },	{ "m", 1e-3 },	 { "k", 1e3 },	   { "M", 1e6 },
		      { "G", 1e9 },	{ "T", 1e12 },	 { "Ki", 0x1p10 }, { "Mi", 0x1p20 },
		      { "Gi", 0x1p30 }, { "Ti", 0x1p40 } };
	json_t *value = vd_document_at(spec, path);
	vd_autofree char *text = json_is_number(value) ? vd_format("%f", json_number_value(value)) :
							 vd_copy(json_string_value(value));
	char *suffix = NULL;
	double number;

	if (!text)
		return 0;
	number = strtod(text, &suffix);
	for (size_t i = 0; i < VD_COUNT(units); i++) {
		if (vd_same(suffix, units[i].suffix) && number > 0 &&
		    number * units[i].factor <= (double)VD_TOPO_MAX_MEMORY_BYTES) {
			*amount = vd_int((int64_t)ceil(number * units[i].factor));
			return 0;
		}
	}
	return vd_fail(err, VD_ERR_INPUT, "%s: \"%.40s\" is no quantity such as 64Gi", path, text);
}

static int read_size(struct vd_topo_domain *domain, json_t *spec, struct vd_error *err)
{
	int64_t cores = 0, sockets = 0, threads = 0;

	if (read_quantity(spec, "resources.limits.memory", &domain->memory_bytes, err) ||
	    read_quantity(spec, "resources.requests.memory", &domain->memory_bytes, err) ||
	    read_quantity(spec, "memory.guest", &domain->memory_bytes, err) ||
	    read_quantity(spec, "resources.requests.cpu", &domain->vcpus, err) ||
	    read_quantity(spec, "resources.limits.cpu", &domain->vcpus, err) ||
	    vd_document_count(spec, "cpu.cores", VD_TOPO_MAX_VCPUS, &cores, err) ||
	    vd_document_count(spec, "cpu.sockets", VD_TOPO_MAX_VCPUS, &sockets, err) ||
	    vd_document_count(spec, "cpu.threads", VD_TOPO_MAX_VCPUS, &threads, err))
		return -1;
	if (cores || sockets || threads || !domain->vcpus.known)
		domain->vcpus = vd_int(VD_MAX(cores, 1) * VD_MAX(sockets, 1) * VD_MAX(threads, 1));
	if (!domain->memory_bytes.known)
		return vd_fail(err, VD_ERR_INPUT,
			       "it gives no memory.guest or resources.requests.memory");
	return 0;
}

static void count_devices(struct vd_topo_domain *domain, json_t *spec, const char *path,
			  json_t *counts)
{
	json_t *devices = vd_document_at(spec, path), *device;
	size_t i;

	json_array_foreach(devices, i, device) {
		const char *kind = vd_or(vd_document_text(device, "deviceName"), path);
		json_int_t count = json_integer_value(json_object_get(counts, kind)) + 1;

		json_object_set_new(counts, kind, json_integer(count));
		domain->most_of_a_kind = (int)VD_MAX(domain->most_of_a_kind, count);
		vd_push(&domain->hostdevs);
	}
}

static void read_devices(struct vd_topo_domain *domain, json_t *spec)
{
	json_t *interfaces = vd_document_at(spec, "devices.interfaces"), *interface;
	vd_autojson *counts = json_object();
	size_t i;

	count_devices(domain, spec, "devices.gpus", counts);
	count_devices(domain, spec, "devices.hostDevices", counts);
	json_array_foreach(interfaces, i, interface)
		if (vd_document_at(interface, "sriov"))
			vd_push(&domain->hostdevs);
}

static int read_vm(struct vd_topo_domain *domain, json_t *documents, struct vd_error *err)
{
	json_t *vm = NULL, *spec;
	bool instance;

	if (find_vm(documents, &vm, err))
		return -1;
	instance = vd_ends(vd_document_text(vm, "kind"), "Instance");
	spec = vd_document_at(vm, instance ? "spec.domain" : "spec.template.spec.domain");
	if (vd_document_at(vm, "spec.instancetype"))
		return vd_fail(err, VD_ERR_INPUT,
			       "an instance type holds its CPUs and memory; give `kubectl get vmi "
			       "NAME -o yaml`, or `virtctl expand --vm NAME`");
	if (!json_is_object(spec))
		return vd_fail(err, VD_ERR_INPUT, "it has no spec.%sdomain",
			       instance ? "" : "template.spec.");
	domain->name = vd_copy(vd_document_text(vm, "metadata.name"));
	domain->hugepages = vd_document_at(spec, "memory.hugepages");
	/* Without the cells, dedicated CPUs and their memory may lie on any of the host's nodes. */
	domain->pinned_at_start = vd_bool(vd_document_is_true(spec, "cpu.dedicatedCpuPlacement") &&
					  vd_document_at(spec, "cpu.numa.guestMappingPassthrough"));
	read_devices(domain, spec);
	return read_size(domain, spec, err);
}

struct vd_topo_domain *vd_topo_kubevirt_read(const struct vd_text *text, struct vd_error *err)
{
	vd_auto(vd_topo_domain) struct vd_topo_domain *domain =
		vd_topo_native_domain(VD_PLATFORM_KUBEVIRT, text);
	vd_autojson *documents = vd_document_read_yaml(text, err);

	if (!documents)
		return NULL;
	if (read_vm(domain, documents, err)) {
		vd_error_prefix(err, "%s", text->name);
		return NULL;
	}
	return vd_topo_domain_finish(domain, err) ? NULL : vd_steal(&domain);
}

/* With dedicated CPUs, admission wants requests, limits and guest to agree, in whole huge pages. */
static void add_size(struct vd_buffer *out, const struct vd_topo_domain *domain)
{
	long long memory_mib = domain->memory_bytes.value / (int64_t)(2 * VD_MIB) * 2;
	vd_autofree char *size =
		vd_format("{cpu: %d, memory: %lldMi}", (int)domain->vcpus.value, memory_mib);

	vd_buffer_addf(out,
		       "        resources:\n"
		       "          requests: %s\n"
		       "          limits: %s\n"
		       "        memory:\n"
		       "          guest: %lldMi\n",
		       size, size, memory_mib);
}

char *vd_topo_write_kubevirt(const struct vd_topo_domain *domain,
			     const struct vd_topo_layout *layout, struct vd_strings *notes,
			     struct vd_error *err)
{
	struct vd_buffer out = { 0 };

	(void)err;
	vd_strings_add(notes,
		       "A merge patch for KubeVirt 1.9: `kubectl patch vm NAME --type merge "
		       "--patch-file FILE`, then `virtctl restart NAME`. A VM of an instance type "
		       "takes no such patch: set the same in the type, as dedicatedCPUPlacement.");
	vd_strings_add(notes,
		       "Devices get their NUMA nodes only with the feature gate "
		       "PCINUMAAwareTopology (alpha, from 1.8): add it to the KubeVirt resource's "
		       "spec.configuration.developerConfiguration.featureGates.");
	vd_strings_addf(notes,
			"The kubelet needs cpuManagerPolicy: static. KubeVirt makes a cell for "
			"each node that the pod gets "
			"CPUs on, so these must lie on the %zu node%s of the devices, or with that "
			"gate the VM does not start.",
			layout->cells.count, vd_plural(layout->cells.count));
	vd_buffer_addf(&out, "spec:\n"
			     "  template:\n"
			     "    spec:\n"
			     "      domain:\n"
			     "        cpu:\n"
			     "          dedicatedCpuPlacement: true\n"
			     "          numa:\n"
			     "            guestMappingPassthrough: {}\n");
	if (layout->window.size_bytes)
		vd_buffer_addf(&out, "          model: host-passthrough\n");
	if (domain->definition)
		add_size(&out, domain);
	else
		vd_strings_add(notes,
			       "The VM's requests must equal its limits and its vCPUs, and its "
			       "memory must be whole huge pages. Give its YAML as the map, and "
			       "the patch sets them.");
	if (!domain->hugepages)
		vd_buffer_addf(&out,
			       "%s          hugepages:\n"
			       "            pageSize: %s\n",
			       domain->definition ? "" : "        memory:\n",
			       vd_topo_layout_page_bytes(layout) == VD_GIB ? "1Gi" : "2Mi");
	return vd_buffer_take(&out);
}
