/* Changes a Proxmox VM's configuration to a layout, and leaves the rest of it as it is. */
#include "base/busid.h"
#include "base/units.h"
#include "topo/cpuset.h"
#include "topo/model.h"
#include "topo/proxmox.h"
#include "topo/qemu.h"
#include "topo/writers.h"

struct editor {
	const struct vd_topo_domain *domain;
	const struct vd_topo_layout *layout;
	struct vd_settings old;
	struct vd_settings changes; /* "" deletes a key */
	struct vd_strings *notes;
};

char *vd_topo_bare_proxmox(const struct vd_topo_domain *domain, const struct vd_topo_tree *host)
{
	struct vd_buffer out = { 0 };
	struct vd_busid id;

	vd_buffer_addf(&out,
		       "machine: q35\ncores: %d\nmemory: %lld\n%sargs:", (int)domain->vcpus.value,
		       (long long)(domain->memory_bytes.value / (int64_t)VD_MIB),
		       domain->hugepages ? "hugepages: any\n" : "");
	vd_for_each(hostdev, &domain->hostdevs)
		if (vd_topo_device_at(host, hostdev->host_busid, NULL) != VD_TOPO_NONE &&
		    vd_busid_scan(hostdev->host_busid, &id))
			vd_buffer_addf(&out, " -device vfio-pci,host=%s", vd_busid_text(id).text);
	vd_buffer_addf(&out, "\n");
	return vd_buffer_take(&out);
}

static void set(struct editor *e, const char *key, const char *format, ...) VD_PRINTF(3, 4);
static void set(struct editor *e, const char *key, const char *format, ...)
{
	vd_autofree char *value = NULL;
	va_list arguments;

	va_start(arguments, format);
	value = vd_format_list(format, arguments);
	va_end(arguments);
	vd_settings_set(&e->changes, key, value, NULL);
}

static char *with_semicolons(const char *list)
{
	vd_autostrings struct vd_strings ranges = { 0 };

	vd_strings_split(&ranges, list, ",");
	return vd_strings_join(&ranges, ";");
}

/* Gives whether the cell's memory is bound. */
static bool set_cell(struct editor *e, size_t index)
{
	const struct vd_layout_cell *cell = &e->layout->cells.at[index];
	vd_autofree char *key = vd_format("numa%d", cell->id), *cpus = with_semicolons(cell->cpus);
	const char *old = vd_settings_get(&e->old, key);
	long long mib = cell->memory_bytes / (int64_t)VD_MIB;

	if (cell->host_node >= 0)
		set(e, key, "cpus=%s,hostnodes=%d,memory=%lld,policy=bind", cpus, cell->host_node,
		    mib);
	else if (old && !e->layout->new_cells)
		set(e, key, "%s", old);
	else
		set(e, key, "cpus=%s,memory=%lld", cpus, mib);
	return vd_has(vd_settings_get(&e->changes, key), "hostnodes=");
}

static void set_cells(struct editor *e)
{
	int64_t count = (int64_t)e->layout->cells.count, vcpus = e->domain->vcpus.value;
	bool bound = true;

	set(e, "numa", "1");
	for (int id = 0; id < VD_PROXMOX_MAX_NUMA; id++) {
		vd_autofree char *key = vd_format("numa%d", id);

		vd_settings_set(&e->changes, key, "", NULL);
	}
	for (size_t i = 0; i < e->layout->cells.count; i++)
		bound &= set_cell(e, i);
	if (e->layout->new_cells && vcpus % count == 0) {
		set(e, "sockets", "%d", (int)count);
		set(e, "cores", "%d", (int)(vcpus / count));
	}
	if (!bound) {
		vd_strings_add(e->notes, "Proxmox gives huge pages only if every cell has "
					 "hostnodes, and one cell's node is not known.");
		vd_settings_set(&e->changes, "hugepages", "", NULL);
	} else if (!e->domain->hugepages ||
		   vd_same(vd_settings_get(&e->old, "hugepages"), "1024")) {
		set(e, "hugepages", "%d", (int)(vd_topo_layout_page_bytes(e->layout) / VD_MIB));
	}
}

/* A VM that was kept to some of the node's CPUs stays on those, if they are enough for the cell. */
static struct vd_cpuset cpus_for(struct editor *e, const struct vd_layout_cell *cell)
{
	struct vd_cpuset node = vd_cpuset_of(cell->host_cpus), vcpus = vd_cpuset_of(cell->cpus);
	struct vd_cpuset own = vd_cpuset_of(e->domain->host_cpus);

	vd_cpuset_intersect(&own, &node);
	if (vd_cpuset_count(&own) >= vd_cpuset_count(&vcpus))
		return own;
	if (e->domain->host_cpus && vd_cpuset_count(&own) < vd_cpuset_count(&node))
		vd_strings_addf(e->notes,
				"The old affinity has too few CPUs for vCPUs %s on their node, so "
				"they get all of %s. Narrow that if other VMs need some.",
				cell->cpus, cell->host_cpus);
	return node;
}

/* `affinity` confines the whole process, which holds a lone cell to its node and no more. */
static void set_affinity(struct editor *e)
{
	struct vd_cpuset all = { 0 }, old = vd_cpuset_of(e->domain->host_cpus);
	vd_autofree char *list = NULL;
	bool whole = true;

	vd_for_each(cell, &e->layout->cells) {
		struct vd_cpuset cpus = cpus_for(e, cell);
		vd_autofree char *own = vd_cpuset_list(&cpus);

		vd_cpuset_unite(&all, &cpus);
		whole &= cell->host_cpus != NULL;
		if (cell->host_cpus && e->layout->cells.count > 1)
			vd_strings_addf(e->notes,
					"No key pins a single vCPU: in a hookscript's post-start "
					"phase, pin the threads \"CPU N/KVM\" of vCPUs %s with "
					"taskset -pc %s THREAD.",
					cell->cpus, own);
	}
	list = vd_cpuset_list(&all);
	if (whole && (!e->domain->host_cpus || e->layout->cells.count > 1 ||
		      vd_cpuset_shared(&old, &all) < vd_cpuset_count(&old)))
		set(e, "affinity", "%s", list);
}

static char *joined(const struct vd_settings *properties)
{
	vd_autostrings struct vd_strings parts = { 0 };

	vd_for_each(property, properties)
		vd_strings_addf(&parts, "%s=%s", property->name, property->value);
	return vd_strings_join(&parts, ",");
}

/* The types "host" and "max" have the host's address bits and 1 GiB pages already. */
static void set_cpu(struct editor *e)
{
	vd_autosettings struct vd_settings cpu = { 0 };
	vd_autofree char *flags = NULL, *value = NULL;
	const char *type, *old_flags;

	vd_proxmox_properties(vd_settings_get(&e->old, "cpu"), "cputype", &cpu);
	type = vd_settings_get(&cpu, "cputype");
	old_flags = vd_settings_get(&cpu, "flags");
	flags = vd_format("%s%s+pdpe1gb", vd_or(old_flags, ""), old_flags ? ";" : "");
	if (!type)
		vd_settings_set(&cpu, "cputype", "host", NULL);
	else if (vd_same(type, "host") || vd_same(type, "max")) {
		if (!vd_settings_get(&cpu, "phys-bits"))
			return;
	} else if (!vd_has(old_flags, "+pdpe1gb"))
		vd_settings_set(&cpu, "flags", flags, NULL);
	vd_settings_set(&cpu, "phys-bits", "host", NULL);
	value = joined(&cpu);
	set(e, "cpu", "%s", value);
}

/* A key keeps those of its devices that stay. `devices` gets them all, in the domain's order. */
static void release_hostpci(struct editor *e, int number, struct vd_strings *devices)
{
	vd_autofree char *key = vd_format("hostpci%d", number), *host = NULL, *value = NULL;
	vd_autosettings struct vd_settings properties = { 0 };
	vd_autostrings struct vd_strings staying = { 0 };
	size_t first = devices->count;

	vd_proxmox_devices(&e->old, number, devices);
	for (size_t i = first; i < devices->count; i++)
		if (e->layout->places[i].port == VD_TOPO_NONE)
			vd_strings_add(&staying, vd_or(e->domain->hostdevs.at[i].host_busid, ""));
	if (staying.count == devices->count - first)
		return;
	host = vd_strings_join(&staying, ";");
	vd_proxmox_properties(vd_settings_get(&e->old, key), "host", &properties);
	vd_settings_set(&properties, "host", host, NULL);
	value = joined(&properties);
	set(e, key, "%s", staying.count ? value : "");
}

static void set_devices(struct editor *e)
{
	vd_autostrings struct vd_strings devices = { 0 };
	vd_autofree char *args = NULL;

	for (int number = 0; number < VD_PROXMOX_MAX_HOSTPCI; number++)
		release_hostpci(e, number, &devices);
	args = vd_topo_write_qemu_devices(e->domain, e->layout,
					  vd_or(vd_settings_get(&e->old, "args"), ""), &devices);
	set(e, "args", "%s", args);
	vd_strings_add(
		e->notes,
		"No key places a device on a switch or a NUMA node, so the GPUs and NICs are "
		"in args, which only root may set, and must have no hostpci key. Proxmox "
		"then neither binds nor reserves them: bind them, and the rest of their "
		"IOMMU groups, to vfio-pci at boot.");
}

static char *text_of(struct editor *e)
{
	vd_autolines struct vd_lines lines = vd_lines_of(&vd_text_of("", e->domain->definition));
	vd_autobuffer struct vd_buffer sections = { 0 };
	struct vd_buffer out = { 0 };

	while (vd_lines_next(&lines)) {
		vd_autofree char *key = vd_copy_n(lines.line, strcspn(lines.line, ":"));

		if (sections.size_bytes || *lines.line == '[')
			vd_buffer_addf(&sections, "%s\n", lines.line);
		else if (*lines.line && !vd_settings_get(&e->changes, key))
			vd_buffer_addf(&out, "%s\n", lines.line);
	}
	vd_for_each(change, &e->changes)
		if (*change->value)
			vd_buffer_addf(&out, "%s: %s\n", change->name, change->value);
	if (sections.size_bytes)
		vd_buffer_addf(&out, "\n%s", sections.bytes);
	return vd_buffer_take(&out);
}

/* As in "-set device.hostpci0.x-no-mmap=true", with which QEMU would no longer start. */
static int check_args(const struct editor *e, struct vd_error *err)
{
	vd_for_each(change, &e->changes) {
		vd_autofree char *reference = vd_format("device.%s.", change->name);

		if (vd_starts(change->name, "hostpci") &&
		    vd_has(vd_settings_get(&e->old, "args"), reference))
			return vd_fail(
				err, VD_ERR_INPUT,
				"%s: args sets a property of %s, and the repair moves that device "
				"into args. Take the -set out, and afterwards add its property to "
				"the device's -device there",
				vd_or(e->domain->file, "the VM"), change->name);
	}
	return 0;
}

static int check(const struct editor *e, struct vd_error *err)
{
	const char *file = vd_or(e->domain->file, "the VM");

	if (e->layout->cells.count > VD_PROXMOX_MAX_NUMA)
		return vd_fail(err, VD_ERR_INPUT,
			       "%s needs %zu NUMA cells, and Proxmox has keys for %d", file,
			       e->layout->cells.count, VD_PROXMOX_MAX_NUMA);
	if (vd_has(vd_settings_get(&e->old, "hotplug"), "memory"))
		return vd_fail(err, VD_ERR_INPUT,
			       "%s: Proxmox refuses NUMA cells beside hot-plugged memory; take "
			       "\"memory\" out of hotplug first",
			       file);
	if (vd_has(vd_settings_get(&e->old, "args"), "-numa "))
		return vd_fail(err, VD_ERR_INPUT,
			       "%s: args has NUMA cells of its own; take them out first", file);
	return 0;
}

char *vd_topo_write_proxmox(const struct vd_topo_domain *domain,
			    const struct vd_topo_layout *layout, struct vd_strings *notes,
			    struct vd_error *err)
{
	struct editor e = { .domain = domain, .layout = layout, .notes = notes };
	char *text = NULL;

	if (!vd_proxmox_keys(&vd_text_of(vd_or(domain->file, "the VM"), domain->definition), &e.old,
			     err) &&
	    !check(&e, err)) {
		vd_strings_add(notes, "A configuration for Proxmox VE 9 (qemu-server 9.2.6). Give "
				      "each changed key to `qm set`, or stop the VM and put the "
				      "keys in /etc/pve/qemu-server/VMID.conf.");
		set_cells(&e);
		set_affinity(&e);
		if (layout->window.address_bits)
			set_cpu(&e);
		set_devices(&e);
		text = check_args(&e, err) ? NULL : text_of(&e);
	}
	vd_settings_clear(&e.old);
	vd_settings_clear(&e.changes);
	return text;
}
