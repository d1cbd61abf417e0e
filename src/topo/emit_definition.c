/* A VM's definition that gives the guest the host's tree, as far as its format can. */
#include "base/units.h"
#include "topo/model.h"
#include "topo/platforms.h"
#include "topo/predict.h"
#include "topo/writers.h"

/* Stand-ins where no definition gives the VM's size. */
#define VCPUS_PER_GPU 8
#define MEMORY_PER_GPU_BYTES (32 * VD_GIB)

static const struct format {
	enum vd_platform platform;
	vd_topo_writer *write;
	vd_topo_bare_writer *bare;
	/* NULL where the result is only settings, and the platform places the devices. */
	struct vd_topo_domain *(*read)(const struct vd_text *text, struct vd_error *err);
	const char *source; /* what to give, so that the rest of the VM is kept */
	bool has_switches;
	bool tells_firmware; /* the size of the window */
} formats[] = {
	[VD_EMIT_LIBVIRT] = { VD_PLATFORM_NONE, vd_topo_write_libvirt, vd_topo_bare_libvirt,
			      vd_topo_libvirt_read, "libvirt XML", true, true },
	[VD_EMIT_QEMU] = { VD_PLATFORM_NONE, vd_topo_write_qemu, NULL, vd_topo_qemu_read_text,
			   "QEMU command line", true, true },
	[VD_EMIT_KUBEVIRT] = { VD_PLATFORM_KUBEVIRT, vd_topo_write_kubevirt },
	[VD_EMIT_OPENSTACK] = { VD_PLATFORM_OPENSTACK, vd_topo_write_openstack },
	[VD_EMIT_PROXMOX] = { VD_PLATFORM_PROXMOX, vd_topo_write_proxmox, vd_topo_bare_proxmox,
			      vd_topo_proxmox_read, "`qm config`", true, true },
	[VD_EMIT_CLOUD_HYPERVISOR] = { VD_PLATFORM_CLOUD_HYPERVISOR, vd_topo_write_cloud_hypervisor,
				       vd_topo_bare_cloud_hypervisor, vd_topo_cloud_hypervisor_read,
				       "command line or `ch-remote info`" },
};

static void pass_through(struct vd_topo_domain *domain, const char *busid)
{
	vd_for_each(hostdev, &domain->hostdevs)
		if (vd_same(hostdev->host_busid, busid))
			return;
	if (busid)
		vd_push(&domain->hostdevs)->host_busid = vd_copy(busid);
}

static bool is_beside_gpu(const struct vd_topo_domain *domain, const struct vd_topo_tree *host,
			  int net)
{
	vd_for_each(hostdev, &domain->hostdevs) {
		int gpu = vd_topo_find(host, VD_TOPO_GPU, hostdev->host_busid);

		if (gpu != VD_TOPO_NONE && vd_topo_cpu_of(host, gpu) == vd_topo_cpu_of(host, net))
			return true;
	}
	return false;
}

/* The guest's devices; with no guest, that many of the host's GPUs and their rails, or all. */
static void choose_devices(struct vd_topo_domain *domain, const struct vd_topo_repair *repair,
			   int gpus)
{
	const struct vd_topo_tree *host = repair->host;

	vd_for_each(hostdev, &domain->hostdevs)
		vd_topo_hostdev_clear(hostdev);
	domain->hostdevs.count = 0;
	if (repair->guest) {
		vd_for_each(twin, &repair->match->twins)
			pass_through(domain, vd_or(twin->host_busid,
						   vd_topo_address(host, twin->host_node)));
		return;
	}
	vd_topo_each(gpu, host, VD_TOPO_GPU)
		if (!gpus || domain->hostdevs.count < (size_t)gpus)
			pass_through(domain, vd_topo_address(host, gpu));
	vd_topo_each(net, host, VD_TOPO_NET)
		if (vd_topo_is_fast_net(host, net) && (!gpus || is_beside_gpu(domain, host, net)))
			pass_through(domain, vd_topo_address(host, net));
}

static struct vd_topo_domain *invent_domain(const struct vd_topo_repair *repair,
					    const struct format *format, struct vd_strings *notes)
{
	struct vd_topo_domain *domain = vd_new(struct vd_topo_domain);
	int gpus = vd_topo_count(repair->guest ? repair->guest : repair->host, VD_TOPO_GPU);

	choose_devices(domain, repair, 0);
	domain->vcpus = vd_int(VD_MAX(gpus, 1) * VCPUS_PER_GPU);
	domain->memory_bytes = vd_int((uint64_t)VD_MAX(gpus, 1) * MEMORY_PER_GPU_BYTES);
	vd_strings_addf(
		notes, "No definition of the VM was given: %d vCPUs and %s are stand-ins%s.",
		(int)domain->vcpus.value, vd_size_text((uint64_t)domain->memory_bytes.value).text,
		format->read ? ", NVSwitches are left out, and where the guest is to have a "
			       "VF, its address must replace the PF's" :
			       "");
	return domain;
}

static bool is_written_in(const struct vd_topo_domain *domain, const struct format *format)
{
	if (!domain->definition)
		return false;
	if (domain->native || format->platform)
		return domain->native && domain->platform == format->platform;
	return domain->from_qemu == (format == &formats[VD_EMIT_QEMU]);
}

static struct vd_topo_domain *domain_given(const struct vd_topo_repair *repair,
					   const struct format *format, struct vd_strings *notes,
					   struct vd_error *err)
{
	struct vd_topo_domain *domain;

	if (format->read && vd_topo_domain_lacks_addresses(repair->domain) &&
	    is_written_in(repair->domain, format)) {
		vd_error_set(err, VD_ERR_INPUT, "%s: %s", repair->domain->file,
			     vd_topo_where_addresses_are(repair->domain));
		return NULL;
	}
	domain = vd_struct_clone(&vd_topo_domain_type, repair->domain);
	vd_topo_domain_add_functions(domain, repair->host);
	if (!vd_topo_domain_lacks_addresses(domain))
		return domain;
	choose_devices(domain, repair, domain->most_of_a_kind);
	if (!repair->guest)
		vd_strings_add(notes, "The definition does not say which devices the VM gets: they "
				      "are taken to be the host's first GPUs, and the NICs of "
				      "their nodes.");
	return domain;
}

/* The domain to change: as it was given where that is in the format asked for, else a bare one. */
static struct vd_topo_domain *domain_to_change(const struct vd_topo_repair *repair,
					       const struct format *format,
					       struct vd_strings *notes, struct vd_error *err)
{
	vd_auto(vd_topo_domain) struct vd_topo_domain *domain =
		repair->domain ? domain_given(repair, format, notes, err) :
				 invent_domain(repair, format, notes);
	vd_autofree char *bare = NULL;

	if (!domain || is_written_in(domain, format))
		return vd_steal(&domain);
	if (repair->domain && format->read)
		vd_strings_addf(notes,
				"This holds only the VM's size, NUMA cells and host devices. To "
				"keep the rest, give its %s as the map.",
				format->source);
	vd_set(&domain->definition, NULL);
	vd_set(&domain->machine_type, NULL);
	if (!format->bare || !format->read)
		return vd_steal(&domain);
	bare = format->bare(domain, repair->host);
	return format->read(&vd_text_of("the new definition", bare), err);
}

static void note_qemu_links(double here, double best, struct vd_strings *notes)
{
	if (best > here * VD_TOPO_SAME_PLAN)
		vd_strings_addf(
			notes,
			"An NCCL_TOPO_FILE is needed as well. NCCL believes QEMU's links "
			"(2.5 GT/s x1 above a switch, 16 GT/s at a root port) and will plan "
			"%s GB/s instead of %s. Run vmdiag topo again with this definition as "
			"the map, and emit nccl.",
			vd_number_text(here).text, vd_number_text(best).text);
	else if (best > 0)
		vd_strings_addf(notes,
				"NCCL will plan %s GB/s, as with the host's tree. It believes "
				"the 2.5 GT/s x1 of QEMU's switches, but its rings cross none of "
				"those links, so they need no NCCL_TOPO_FILE.",
				vd_number_text(here).text);
}

/* Predicts from the text that was written, so that the note is true of that very text. */
static void note_plan(const struct vd_topo_repair *repair, const struct format *format,
		      const struct vd_topo_domain *written, struct vd_strings *notes)
{
	vd_auto(vd_topo_tree) struct vd_topo_tree *tree =
		vd_topo_domain_tree(written, repair->host, repair->env);
	vd_auto(vd_topo_tree) struct vd_topo_tree *mirror = NULL;
	vd_auto(vd_topo_facts) struct vd_topo_facts *facts = vd_new(struct vd_topo_facts);
	vd_auto(vd_topo_match) struct vd_topo_match *match = NULL;
	vd_autofree int *twins = NULL;
	double here, best;

	vd_topo_domain_pairs(written, &facts->map);
	match = vd_topo_match(repair->host, tree, &facts->map);
	twins = vd_topo_counterparts(match, tree, false);
	vd_topo_borrow(tree, repair->host, twins, NULL);
	vd_topo_assume(tree);
	mirror = vd_topo_mirror(repair->host, tree, match);
	here = vd_topo_predict_total(tree, repair->env, NULL);
	best = vd_topo_predict_total(mirror, repair->env, NULL);
	if (format->has_switches)
		note_qemu_links(here, best, notes);
	else if (vd_topo_gpus_by_nic(mirror) || best > here * VD_TOPO_SAME_PLAN)
		vd_strings_addf(notes,
				"An NCCL_TOPO_FILE is needed as well: %s has no PCIe switches, so "
				"by default NCCL drops GPUDirect RDMA. It will plan %s GB/s, and "
				"%s with the file. Run vmdiag topo again with this definition as "
				"the map, and emit nccl.",
				vd_platform_titles[format->platform], vd_number_text(here).text,
				vd_number_text(best).text);
}

static void note_window(const struct format *format, const struct vd_layout_window *window,
			struct vd_strings *notes)
{
	vd_autofree char *need = vd_format(
		"The BARs need a 64-bit window of %s%s", vd_size_text(window->size_bytes).text,
		window->assumed ? " (if the GPUs are the largest of their kind; a capture of the "
				  "host has the real sizes)" :
				  "");

	if (!window->address_bits)
		vd_strings_addf(notes,
				"%s. Arm's virt machine has 512 GiB, unless its highmem-mmio-size "
				"is set, from QEMU 10.0 on.",
				need);
	else if (format->tells_firmware)
		vd_strings_addf(notes,
				"%s, so the guest's CPU gets at least %d address bits, which the "
				"host's must have, and OVMF is told the size.",
				need, window->address_bits);
	else if (format->read)
		vd_strings_addf(notes, "%s, so the host's CPU must have at least %d address bits.",
				need, window->address_bits);
	else
		vd_strings_addf(
			notes,
			"%s, so the guest's CPU gets the host's address bits. No key sizes "
			"the window: SeaBIOS needs %d bits, and OVMF, from 202211 on, %d.",
			need, window->address_bits,
			/* It opens the top eighth of the address space. */
			VD_MAX(window->address_bits, __builtin_ctzll(window->size_bytes) + 3));
}

static void note_host(const struct format *format, const struct vd_topo_domain *domain,
		      const struct vd_topo_layout *layout, struct vd_strings *notes)
{
	vd_for_each(cell, &layout->cells)
		if (format->read && cell->host_cpu != VD_TOPO_NONE && !cell->host_cpus)
			vd_strings_add_once(
				notes, "The host's file does not list each node's CPUs, so no vCPU "
				       "is pinned here; a vmdiag capture of the host does.");
	if (format->platform && !domain->hugepages)
		vd_strings_addf(notes,
				"Reserve %s in huge pages of %s on the host, each cell's share on "
				"its node.",
				vd_size_text((uint64_t)domain->memory_bytes.value).text,
				vd_size_text(vd_topo_layout_page_bytes(layout)).text);
	if (layout->window.size_bytes)
		note_window(format, &layout->window, notes);
	vd_strings_add(notes, "This changes nothing about ACS and ATS, which decide whether GPUs "
			      "and NICs really talk through their switch: run vmdiag pci on the "
			      "host.");
}

static void note_other_platform(const struct vd_topo_domain *given, const struct format *format,
				struct vd_strings *notes)
{
	if (given && given->platform && given->platform != format->platform)
		vd_strings_addf(notes,
				"This VM is %s's, which will not use this definition. For its own "
				"settings, emit %s.",
				vd_platform_titles[given->platform],
				vd_platform_names[given->platform]);
}

char *vd_topo_write_definition(const struct vd_topo_repair *repair, enum vd_topo_format which,
			       struct vd_strings *notes, struct vd_error *err)
{
	const struct format *format = &formats[which];
	vd_auto(vd_topo_domain) struct vd_topo_domain *domain = NULL, *written = NULL;
	vd_auto(vd_topo_layout) struct vd_topo_layout *layout = NULL;
	vd_autofree char *text = NULL;

	note_other_platform(repair->domain, format, notes);
	domain = domain_to_change(repair, format, notes, err);
	layout = domain ? vd_topo_layout_new(domain, repair->host, err) : NULL;
	text = layout ? format->write(domain, layout, notes, err) : NULL;
	written = text && format->read ?
			  format->read(&vd_text_of("the new definition", text), err) :
			  NULL;
	if (!text || (format->read && !written))
		return NULL;
	note_host(format, domain, layout, notes);
	if (written)
		note_plan(repair, format, written, notes);
	else if (vd_topo_gpus_by_nic(repair->host))
		vd_strings_addf(notes,
				"An NCCL_TOPO_FILE is needed as well: %s has no setting for PCIe "
				"switches. Once the VM runs, run `vmdiag capture` in it and on its "
				"host, give both to vmdiag topo, and emit nccl. Do so again "
				"whenever it gets other devices.",
				vd_platform_titles[format->platform]);
	if (format->has_switches)
		vd_strings_add(notes, "The new ports take no hot-plugging: with it, OVMF can run "
				      "out of I/O ports.");
	vd_strings_add(notes,
		       "The guest's bus ids change, so an older NCCL_TOPO_FILE no longer fits.");
	return vd_steal(&text);
}
