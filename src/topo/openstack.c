/* A flavor of OpenStack Nova, by nova/api/validation/extra_specs/ of 33.0.2. */
#include "base/units.h"
#include "topo/document.h"
#include "topo/platforms.h"
#include "topo/writers.h"

#define MOST_DEVICES_OF_AN_ALIAS 256
#define SMALL_PAGE_KIB 4
#define FLAVOR "\"${1:?name the flavor to change}\""

bool vd_topo_openstack_detect(const char *text)
{
	return (vd_has(text, "OS-FLV-") || vd_has(text, "os-flavor-access:")) &&
	       vd_has(text, "vcpus");
}

/* "| ram | 65536 |". A long value goes on in rows with no name. */
static json_t *read_table(const struct vd_text *text)
{
	vd_autolines struct vd_lines lines = vd_lines_of(text);
	vd_autobuffer struct vd_buffer value = { 0 };
	vd_autofree char *name = NULL;
	json_t *flavor = json_object();

	for (bool more = true; more;) {
		char *row = (more = vd_lines_next(&lines)) ? vd_trim(lines.line) : NULL;
		char *middle = row && *row == '|' ? strchr(row + 1, '|') : NULL;
		char *end = middle ? strrchr(middle + 1, '|') : NULL;

		if (end)
			*middle = *end = '\0';
		if (name && (!more || (end && *vd_trim(row + 1))))
			json_object_set_new(flavor, name, json_string(vd_or(value.bytes, "")));
		if (!end)
			continue;
		if (*vd_trim(row + 1)) {
			vd_set(&name, vd_trim(row + 1));
			vd_buffer_clear(&value);
		}
		vd_buffer_addf(&value, "%s", vd_trim(middle + 1));
	}
	return flavor;
}

/* The table, and older clients in every format, give "a='1', b='2'". */
static json_t *specs_of(json_t *flavor)
{
	json_t *given = vd_document_at(flavor, "extra_specs"), *specs;

	given = given ? given : vd_document_at(flavor, "properties");
	if (!json_is_string(given))
		return json_incref(given);
	specs = json_object();
	for (const char *at = json_string_value(given), *open; (open = strstr(at, "='"));) {
		vd_autofree char *name = vd_copy_n(at, (size_t)(open - at));
		size_t length = strcspn(open + 2, "'");

		json_object_set_new(specs, vd_trim(name), json_stringn(open + 2, length));
		at = open + 2 + length;
		at += strspn(at, "', ");
	}
	return specs;
}

/* "a100:8,cx6:4" */
static int read_aliases(struct vd_topo_domain *domain, const char *text, struct vd_error *err)
{
	vd_autostrings struct vd_strings aliases = { 0 };

	vd_strings_split(&aliases, vd_or(text, ""), ",");
	vd_for_each(alias, &aliases) {
		const char *number = vd_after(*alias, ":");
		uint64_t count;

		if (!number || !vd_parse_u64(number, &count) || count > MOST_DEVICES_OF_AN_ALIAS ||
		    aliases.count > MOST_DEVICES_OF_AN_ALIAS)
			return vd_fail(
				err, VD_ERR_INPUT,
				"pci_passthrough:alias: expected NAME:COUNT, found \"%.40s\"",
				*alias);
		domain->most_of_a_kind = VD_MAX(domain->most_of_a_kind, (int)count);
		while (count--)
			vd_push(&domain->hostdevs);
	}
	return 0;
}

/* "any" leaves the choice to the image. A size with no unit is in KiB. */
static bool is_huge(const char *size)
{
	char *unit = NULL;
	long number = strtol(vd_or(size, ""), &unit, 10);

	return vd_same(size, "large") || number > SMALL_PAGE_KIB ||
	       (number > 0 && (*unit == 'M' || *unit == 'G'));
}

static int read_flavor(struct vd_topo_domain *domain, json_t *flavor, struct vd_error *err)
{
	vd_autojson *specs = specs_of(flavor);
	int64_t vcpus = 0, memory_mib = 0;

	if (vd_document_count(flavor, "vcpus", VD_TOPO_MAX_VCPUS, &vcpus, err) ||
	    vd_document_count(flavor, "ram", VD_TOPO_MAX_MEMORY_BYTES / (int64_t)VD_MIB,
			      &memory_mib, err))
		return -1;
	if (!vcpus || !memory_mib)
		return vd_fail(err, VD_ERR_INPUT,
			       "no vcpus or no ram; give all of `openstack flavor show NAME`");
	domain->name = vd_copy(vd_document_text(flavor, "name"));
	domain->vcpus = vd_int(vcpus);
	domain->memory_bytes = vd_int(memory_mib * (int64_t)VD_MIB);
	domain->hugepages = is_huge(vd_document_text(specs, "hw:mem_page_size"));
	/* Each of these gives the guest cells, and Nova holds every cell to one host node. */
	domain->pinned_at_start = vd_bool(
		vd_same(vd_document_text(specs, "hw:cpu_policy"), "dedicated") ||
		vd_same(vd_document_text(specs, "hw:cpu_policy"), "mixed") ||
		vd_document_at(specs, "resources:PCPU") || vd_document_at(specs, "hw:numa_nodes") ||
		vd_document_at(specs, "hw:mem_page_size"));
	return read_aliases(domain, vd_document_text(specs, "pci_passthrough:alias"), err);
}

static json_t *parse_flavor(const struct vd_text *text, struct vd_error *err)
{
	vd_autojson *all = NULL;
	json_t *flavor;

	if (vd_document_check_size(text, err))
		return NULL;
	all = vd_has(text->bytes, "| vcpus ") ? json_pack("[o]", read_table(text)) :
						vd_document_read_yaml(text, err);
	if (!all)
		return NULL;
	flavor = json_array_get(all, 0);
	if (vd_document_at(flavor, "flavor"))
		flavor = vd_document_at(flavor, "flavor");
	return flavor ? json_incref(flavor) : json_object();
}

struct vd_topo_domain *vd_topo_openstack_read(const struct vd_text *text, struct vd_error *err)
{
	vd_auto(vd_topo_domain) struct vd_topo_domain *domain =
		vd_topo_native_domain(VD_PLATFORM_OPENSTACK, text);
	vd_autojson *flavor = parse_flavor(text, err);

	if (!flavor)
		return NULL;
	if (read_flavor(domain, flavor, err)) {
		vd_error_prefix(err, "%s", text->name);
		return NULL;
	}
	return vd_topo_domain_finish(domain, err) ? NULL : vd_steal(&domain);
}

static void add_properties(struct vd_strings *specs, const struct vd_topo_domain *domain,
			   const struct vd_topo_layout *layout)
{
	bool nodes_known = true;

	vd_strings_add(specs, "hw:cpu_policy=dedicated");
	vd_strings_addf(specs, "hw:numa_nodes=%zu", layout->cells.count);
	for (size_t i = 0; i < layout->cells.count; i++) {
		const struct vd_layout_cell *cell = &layout->cells.at[i];

		vd_strings_addf(specs, "hw:numa_cpus.%zu=%s", i, cell->cpus);
		vd_strings_addf(specs, "hw:numa_mem.%zu=%lld", i,
				(long long)(cell->memory_bytes / (int64_t)VD_MIB));
		nodes_known &= cell->host_cpu == VD_TOPO_NONE || cell->host_node >= 0;
	}
	if (!domain->hugepages)
		vd_strings_addf(specs, "hw:mem_page_size=%s",
				vd_topo_layout_page_bytes(layout) == VD_GIB ? "1GB" : "2MB");
	/* "required" refuses a device whose node the host does not know. */
	vd_strings_addf(specs, "hw:pci_numa_affinity_policy=%s",
			nodes_known ? "required" : "legacy");
	if (layout->window.size_bytes)
		vd_strings_add(specs, "hw:maxphysaddr_mode=passthrough");
}

/* Nova starts no server of a flavor that has one of these beside hw:cpu_policy=dedicated. */
static void unset_conflicts(struct vd_buffer *out, const struct vd_topo_domain *domain)
{
	static const char *const keys[] = { "resources:PCPU", "resources:VCPU",
					    "hw:cpu_dedicated_mask" };
	vd_autojson *flavor =
		domain->definition ? parse_flavor(&vd_text_of("", domain->definition), NULL) : NULL;
	vd_autojson *specs = specs_of(flavor);

	for (size_t i = 0; i < VD_COUNT(keys); i++) {
		if (json_object_get(specs, keys[i]))
			vd_buffer_addf(out, "openstack flavor unset --property %s " FLAVOR " &&\n",
				       keys[i]);
	}
}

char *vd_topo_write_openstack(const struct vd_topo_domain *domain,
			      const struct vd_topo_layout *layout, struct vd_strings *notes,
			      struct vd_error *err)
{
	vd_autostrings struct vd_strings specs = { 0 };
	struct vd_buffer out = { 0 };

	(void)err;
	vd_strings_addf(notes,
			"A script for Nova 33 (2026.1): `sh FILE FLAVOR`. A server keeps the specs "
			"that it started with, so run this on a copy of its flavor (%d vCPUs, %lld "
			"MiB, the same PCI aliases), then `openstack server resize` to the copy.",
			(int)domain->vcpus.value,
			(long long)(domain->memory_bytes.value / (int64_t)VD_MIB));
	vd_strings_add(notes, "The host's nova.conf needs [compute] cpu_dedicated_set. Nova shows "
			      "the guest its cells, but not which cell a device is on.");
	unset_conflicts(&out, domain);
	vd_buffer_addf(&out, "openstack");
	if (layout->window.size_bytes) {
		vd_strings_add(notes,
			       "hw:maxphysaddr_mode needs Nova 29, libvirt 8.7 and [libvirt] "
			       "cpu_mode=host-passthrough. From version 2.86 on the API refuses "
			       "that key, though Nova follows it; hence 2.85.");
		vd_buffer_addf(&out, " --os-compute-api-version 2.85");
	}
	vd_buffer_addf(&out, " flavor set");
	add_properties(&specs, domain, layout);
	vd_for_each(spec, &specs) {
		vd_autofree char *quoted = vd_shell_quote(*spec);

		vd_buffer_addf(&out, " \\\n    --property %s", quoted);
	}
	vd_buffer_addf(&out, " \\\n    " FLAVOR "\n");
	return vd_buffer_take(&out);
}
