/* Changes a Cloud Hypervisor VM to a layout: each cell's devices get a PCI segment of its node. */
#include "base/busid.h"
#include "topo/cloud_hypervisor.h"
#include "topo/document.h"
#include "topo/writers.h"

#define DEFAULT_ADDRESS_BITS 46
#define SLOTS 32

struct editor {
	const struct vd_topo_domain *domain;
	const struct vd_topo_layout *layout;
	json_t *vm;
	int64_t first_segment; /* past all that stay in use */
};

char *vd_topo_bare_cloud_hypervisor(const struct vd_topo_domain *domain,
				    const struct vd_topo_tree *host)
{
	struct vd_buffer out = { 0 };
	struct vd_busid id;

	(void)host;
	vd_buffer_addf(&out, "cloud-hypervisor --cpus boot=%d --memory size=%lld%s --device",
		       (int)domain->vcpus.value, (long long)domain->memory_bytes.value,
		       domain->hugepages ? ",hugepages=on" : "");
	vd_for_each(hostdev, &domain->hostdevs)
		if (hostdev->host_busid && vd_busid_scan(hostdev->host_busid, &id))
			vd_buffer_addf(&out, " path=/sys/bus/pci/devices/%s/",
				       vd_busid_text(id).text);
	return vd_buffer_take(&out);
}

static json_t *section(const struct editor *e, const char *key)
{
	if (!json_is_object(json_object_get(e->vm, key)))
		json_object_set_new(e->vm, key, json_object());
	return json_object_get(e->vm, key);
}

static json_t *array_of(const char *list)
{
	struct vd_cpuset set = vd_cpuset_of(list);

	return vd_ch_array_of(&set);
}

/* A zone does not inherit these from the memory as a whole, and vhost-user needs `shared`. */
static json_t *new_zone(const struct vd_layout_cell *cell, json_t *like)
{
	static const char *const kept[] = { "shared", "prefault", "reserve", "mergeable",
					    "hugepages" };
	json_t *zone = json_pack("{sosI}", "id", json_sprintf("node%d", cell->id), "size",
				 (json_int_t)cell->memory_bytes);

	for (size_t i = 0; i < VD_COUNT(kept); i++)
		if (vd_document_is_true(like, kept[i]))
			json_object_set_new(zone, kept[i], json_true());
	if (vd_document_is_true(like, "hugepages") && vd_document_at(like, "hugepage_size"))
		json_object_set(zone, "hugepage_size", vd_document_at(like, "hugepage_size"));
	return zone;
}

static void write_cells(const struct editor *e)
{
	json_t *memory = section(e, "memory"), *zones = json_array(), *numa = json_array();
	json_t *old = json_array_get(json_object_get(memory, "zones"), 0);

	vd_for_each(cell, &e->layout->cells) {
		json_t *zone = new_zone(cell, old ? old : memory);

		json_array_append_new(numa, json_pack("{sisos[O]}", "guest_numa_id", cell->id,
						      "cpus", array_of(cell->cpus), "memory_zones",
						      json_object_get(zone, "id")));
		json_array_append_new(zones, zone);
	}
	json_object_set_new(memory, "size", json_integer(0));
	json_object_set_new(memory, "zones", zones);
	json_object_set_new(e->vm, "numa", numa);
}

static void back_cell(const struct editor *e, const struct vd_layout_cell *cell, json_t *node)
{
	json_t *zones = vd_document_at(e->vm, "memory.zones"), *zone;
	vd_autostrings struct vd_strings names = { 0 };
	size_t i;

	vd_ch_names(json_object_get(node, "memory_zones"), &names);
	json_array_foreach(zones, i, zone) {
		if (!vd_strings_has(&names, vd_or(vd_document_text(zone, "id"), "")))
			continue;
		if (cell->host_node >= 0)
			json_object_set_new(zone, "host_numa_node", json_integer(cell->host_node));
		if (vd_document_is_true(zone, "hugepages") || vd_document_at(zone, "file"))
			continue;
		json_object_set_new(zone, "hugepages", json_true());
		json_object_set_new(zone, "hugepage_size",
				    json_integer((json_int_t)vd_topo_layout_page_bytes(e->layout)));
	}
}

static void write_pins(const struct editor *e)
{
	vd_autojson *affinity = json_array();

	vd_for_each(cell, &e->layout->cells) {
		struct vd_cpuset vcpus = vd_cpuset_of(cell->cpus);

		for (int vcpu = 0; vcpu < e->domain->vcpus.value; vcpu++) {
			const char *pin = vd_cpuset_has(&vcpus, vcpu) ?
						  vd_topo_layout_pin(e->domain, cell, vcpu) :
						  NULL;

			if (pin)
				json_array_append_new(affinity,
						      json_pack("{siso}", "vcpu", vcpu, "host_cpus",
								array_of(pin)));
		}
	}
	if (json_array_size(affinity))
		json_object_set(section(e, "cpus"), "affinity", affinity);
}

static int note_segment(json_t *device, void *data, struct vd_error *err)
{
	struct editor *e = data;
	int64_t segment = 0;

	if (vd_document_count(device, "pci_segment", VD_CH_MAX_SEGMENTS, &segment, err))
		return -1;
	e->first_segment = VD_MAX(e->first_segment, segment + 1);
	return 0;
}

/* Segments that stay keep their nodes, unless the cells are new. */
static int give_segment(const struct editor *e, size_t index, struct vd_error *err)
{
	json_t *node = json_array_get(json_object_get(e->vm, "numa"), index);
	json_t *devices = json_object_get(e->vm, "devices"), *device;
	int segment = (int)e->first_segment + (int)index, count = 0;
	struct vd_cpuset old, segments = { 0 };
	size_t i;

	vd_ch_numbers(vd_document_at(node, "pci_segments"), &old);
	for (int kept = 0; kept < e->first_segment; kept++)
		if (vd_cpuset_has(&old, kept))
			vd_cpuset_add(&segments, kept);
	vd_cpuset_add(&segments, segment);
	json_object_set_new(node, "pci_segments", vd_ch_array_of(&segments));
	json_array_foreach(devices, i, device) {
		if (vd_topo_layout_cell_of(e->layout, i) != e->layout->cells.at[index].id)
			continue;
		json_object_set_new(device, "pci_segment", json_integer(segment));
		json_object_del(device, "pci_device_id");
		count++;
	}
	if (count >= SLOTS || segment >= VD_CH_MAX_SEGMENTS)
		return vd_fail(err, VD_ERR_INPUT,
			       "Cloud Hypervisor has %d PCI segments of %d devices each, which are "
			       "too few for this",
			       VD_CH_MAX_SEGMENTS, SLOTS - 1);
	return 0;
}

static int write_segments(struct editor *e, struct vd_error *err)
{
	json_t *devices = json_object_get(e->vm, "devices"), *device;
	int64_t count = 0, bits = DEFAULT_ADDRESS_BITS;
	size_t i;

	json_array_foreach(devices, i, device)
		if (vd_topo_layout_cell_of(e->layout, i) == VD_TOPO_NONE &&
		    note_segment(device, e, err))
			return -1;
	if (vd_ch_each_emulated(e->vm, note_segment, e, err) ||
	    vd_document_count(e->vm, "platform.num_pci_segments", VD_CH_MAX_SEGMENTS, &count,
			      err) ||
	    vd_document_count(e->vm, "cpus.max_phys_bits", 64, &bits, err))
		return -1;
	for (i = 0; i < e->layout->cells.count; i++)
		if (give_segment(e, i, err))
			return -1;
	count = VD_MAX(count, e->first_segment + (int64_t)e->layout->cells.count);
	json_object_set_new(section(e, "platform"), "num_pci_segments", json_integer(count));
	/* The segments share all addresses above the memory evenly; the host's bits cap this. */
	if (e->layout->window.size_bytes && bits < DEFAULT_ADDRESS_BITS)
		json_object_set_new(section(e, "cpus"), "max_phys_bits",
				    json_integer(DEFAULT_ADDRESS_BITS));
	return 0;
}

/* Text from a file is never handed to a shell to expand. */
static void note_shell_words(const struct vd_ch_config *config, struct vd_strings *notes)
{
	vd_autostrings struct vd_strings words = { 0 };

	vd_for_each(word, &config->words) {
		if (strpbrk(*word, "$~`"))
			vd_strings_add(&words, *word);
	}

	vd_autofree char *list = vd_strings_brief(&words, 8);

	if (config->words.count)
		vd_strings_add(notes, "What stood around the command, such as sudo, is left out.");
	if (words.count)
		vd_strings_addf(notes,
				"These are quoted, so the shell no longer expands them. Write them "
				"out, or quote them as they were: %s",
				list);
}

char *vd_topo_write_cloud_hypervisor(const struct vd_topo_domain *domain,
				     const struct vd_topo_layout *layout, struct vd_strings *notes,
				     struct vd_error *err)
{
	vd_autoch struct vd_ch_config config = { 0 };
	struct editor e = { domain, layout };

	if (vd_ch_config_read(&config,
			      &vd_text_of(vd_or(domain->file, "the VM"), domain->definition), err))
		return NULL;
	e.vm = config.vm;
	if (layout->new_cells)
		write_cells(&e);
	for (size_t i = 0; i < layout->cells.count; i++)
		back_cell(&e, &layout->cells.at[i],
			  json_array_get(json_object_get(e.vm, "numa"), i));
	write_pins(&e);
	if (write_segments(&e, err))
		return NULL;
	vd_strings_addf(notes,
			"%s for Cloud Hypervisor 53. Each cell's devices are on a PCI "
			"segment of their own, which gives them its NUMA node.",
			config.words.count ? "A command" :
					     "A VmConfig, as `ch-remote create` takes,");
	note_shell_words(&config, notes);
	return vd_ch_config_text(&config);
}
