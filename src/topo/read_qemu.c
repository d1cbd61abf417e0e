/* QEMU's command line: from a script, from ps, from libvirt's log or from /proc. */
#include "base/busid.h"
#include "topo/cpuset.h"
#include "topo/qemu.h"
#include "topo/xml.h"

#include <ctype.h>

#define MAX_WORDS 16384
#define MAX_VALUE_BYTES 4096
#define SLOTS 32

const char *const vd_qemu_drivers[] = {
	[VD_TOPO_BUS_ROOT] = "",
	[VD_TOPO_BUS_EXPANDER] = "pxb-pcie",
	[VD_TOPO_BUS_PCI_EXPANDER] = "pxb",
	[VD_TOPO_BUS_ROOT_PORT] = "pcie-root-port",
	[VD_TOPO_BUS_UPSTREAM] = "x3130-upstream",
	[VD_TOPO_BUS_DOWNSTREAM] = "xio3130-downstream",
	[VD_TOPO_BUS_BRIDGE] = "pci-bridge",
};

struct reader {
	struct vd_topo_domain *domain;
	uint32_t slots_used[VD_TOPO_MAX_BUSES];
	struct vd_settings backends; /* each memory backend's value, by its id */
	bool small_pages;
};

/* The path of QEMU where options follow it, or NULL for a text of options alone. */
static const char *find_program(const char *text)
{
	for (const char *word = vd_skip_space(text); *word;) {
		size_t length = strcspn(word, " \t\n\v\f\r");
		const char *next = vd_skip_space(word + length);

		if ((memmem(word, length, "qemu-system-", 12) ||
		     memmem(word, length, "qemu-kvm", 8)) &&
		    (*next == '-' || *next == '\\'))
			return word;
		word = next;
	}
	return NULL;
}

bool vd_topo_qemu_detect(const char *text)
{
	if (!vd_has(text, "-device"))
		return false;
	return vd_has(text, "vfio-pci,") || vd_has(text, "\"driver\":\"vfio-pci") ||
	       find_program(text);
}

/* Gives what follows the word. */
static const char *read_word(const char *at, struct vd_buffer *word)
{
	/* ps and /proc show JSON without the shell's quotes around it. */
	bool json = *at == '{';
	char quote = 0;

	for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
		if (*at == '\\' && at[1] && quote != '\'' && !json) {
			if (*++at == '\n' && !quote)
				return at - 1;
			vd_buffer_add(word, at, 1);
		} else if (quote ? *at == quote : *at == '"' || (*at == '\'' && !json)) {
			quote = quote ? 0 : *at;
			if (json)
				vd_buffer_add(word, at, 1);
		} else {
			vd_buffer_add(word, at, 1);
		}
	}
	return at;
}

/* A line goes on after a backslash, and where the next starts with an option or a comment. */
void vd_topo_qemu_words(const char *text, struct vd_strings *words)
{
	const char *whole_command = find_program(text), *at = vd_or(whole_command, text);

	while (*at && words->count < MAX_WORDS) {
		vd_autobuffer struct vd_buffer word = { 0 };

		if (at[0] == '\\' && at[1] == '\n') {
			at += 2;
		} else if (*at == '#') {
			at += strcspn(at, "\n");
		} else if (*at == '\n') {
			at = vd_skip_space(at);
			if (whole_command && words->count && *at != '-' && *at != '#')
				return;
		} else if (isspace((unsigned char)*at)) {
			at++;
		} else {
			at = read_word(at, &word);
			vd_strings_add(words, vd_or(word.bytes, ""));
		}
	}
}

bool vd_qemu_is_option(const char *word, const char *name)
{
	return word[0] == '-' && vd_same(word + 1 + (word[1] == '-'), name);
}

static void add_property(struct vd_settings *properties, const char *name, const char *value)
{
	const char *old = vd_settings_get(properties, name);
	vd_autofree char *joined = old ? vd_format("%s,%s", old, value) : vd_copy(value);

	vd_settings_set(properties, vd_same(name, "qom-type") ? "driver" : name, joined, NULL);
}

static void add_json_property(struct vd_settings *properties, const char *name, json_t *value)
{
	vd_autofree char *text = NULL;
	json_t *element;
	size_t i;

	json_array_foreach(value, i, element)
		if (!json_is_array(element))
			add_json_property(properties, name, element);
	if (json_is_integer(value))
		text = vd_format("%lld", (long long)json_integer_value(value));
	else if (json_is_boolean(value))
		text = vd_copy(json_is_true(value) ? "on" : "off");
	else
		text = vd_copy(json_string_value(value));
	if (text)
		add_property(properties, name, text);
}

void vd_qemu_properties(const char *value, struct vd_settings *properties)
{
	vd_autofree char *bounded = vd_copy_n(value, MAX_VALUE_BYTES);
	vd_autojson *json = *value == '{' ? json_loads(bounded, 0, NULL) : NULL;
	vd_autostrings struct vd_strings parts = { 0 };
	const char *name;
	json_t *member;

	json_object_foreach(json, name, member)
		add_json_property(properties, name, member);
	if (!json)
		vd_strings_split(&parts, bounded, ",");
	vd_for_each(part, &parts) {
		char *equals = strchr(*part, '=');

		if (equals)
			*equals = '\0';
		if (equals || part == parts.at)
			add_property(properties, equals ? *part : "driver",
				     equals ? equals + 1 : *part);
	}
}

static struct vd_int number(const struct vd_settings *properties, const char *name)
{
	return vd_xml_number(vd_settings_get(properties, name));
}

static struct vd_int size_of(const char *text, uint64_t plain_unit_bytes)
{
	uint64_t size;

	if (!text || !vd_parse_size(text, &size) ||
	    (isdigit((unsigned char)text[strlen(text) - 1]) &&
	     __builtin_mul_overflow(size, plain_unit_bytes, &size)) ||
	    size > INT64_MAX)
		return (struct vd_int){ 0 };
	return vd_int(size);
}

/* Without `addr`, QEMU takes the first free slot. On the root bus its own devices come first. */
static struct vd_topo_plug read_plug(struct reader *r, const struct vd_settings *properties,
				     bool *guessed)
{
	const char *id = vd_settings_get(properties, "bus");
	const char *address = vd_settings_get(properties, "addr");
	int bus = vd_topo_domain_bus(r->domain, id);
	bool root = !id || vd_same(id, "pci.0") || vd_same(id, "pcie.0");
	struct vd_topo_plug plug = { .slot = root };
	char *rest = NULL;

	bus = root ? 0 : bus;
	if (bus == VD_TOPO_NONE || bus >= VD_TOPO_MAX_BUSES)
		return (struct vd_topo_plug){ 0 };
	plug.bus = vd_copy(r->domain->buses.at[bus].id);
	if (address) {
		plug.slot = (int)VD_MIN(strtoul(address, &rest, 16), SLOTS);
		plug.function = *rest == '.' ? (int)VD_MIN(strtoul(rest + 1, NULL, 16), SLOTS) : 0;
	}
	while (!address && plug.slot < SLOTS - 1 && (r->slots_used[bus] >> plug.slot & 1))
		plug.slot++;
	r->slots_used[bus] |= 1U << plug.slot % SLOTS;
	*guessed = root && !address;
	return plug;
}

int vd_qemu_bus_kind(const char *driver)
{
	for (int kind = VD_TOPO_BUS_EXPANDER; kind <= VD_TOPO_BUS_BRIDGE; kind++)
		if (vd_same(driver, vd_qemu_drivers[kind]))
			return kind;
	if (vd_same(driver, "ioh3420"))
		return VD_TOPO_BUS_ROOT_PORT;
	if (vd_same(driver, "pcie-pci-bridge") || vd_same(driver, "i82801b11-bridge"))
		return VD_TOPO_BUS_BRIDGE;
	return VD_TOPO_NONE;
}

static void add_bus(struct reader *r, int kind, struct vd_topo_plug plug,
		    const struct vd_settings *properties)
{
	struct vd_topo_bus *bus = vd_push(&r->domain->buses);
	const char *speed = vd_settings_get(properties, "x-speed");
	int64_t reserved = number(properties, "bus-reserve").value;

	bus->id = vd_copy(vd_or(vd_settings_get(properties, "id"), ""));
	bus->kind = (enum vd_topo_bus_kind)kind;
	bus->plug = plug;
	bus->bus_number = number(properties, "bus_nr");
	bus->numa_node = number(properties, "numa_node");
	bus->reserved_buses = reserved > 0 && reserved < VD_TOPO_MAX_BUSES ? (int)reserved : 0;
	if (speed)
		bus->link_gts =
			vd_real(vd_same(speed, "2_5") ? 2.5 : (double)vd_xml_number(speed).value);
}

static void read_device(struct reader *r, const struct vd_settings *properties)
{
	const char *driver = vd_settings_get(properties, "driver");
	const char *path = vd_settings_get(properties, "sysfsdev");
	const char *host = path && strrchr(path, '/') ? strrchr(path, '/') + 1 :
							vd_settings_get(properties, "host");
	bool guessed = false;
	struct vd_topo_plug plug = read_plug(r, properties, &guessed);
	int bus = vd_topo_domain_bus(r->domain, plug.bus);

	if (vd_qemu_bus_kind(driver) != VD_TOPO_NONE) {
		add_bus(r, vd_qemu_bus_kind(driver), plug, properties);
		return;
	}
	if (guessed || !vd_starts(driver, "vfio-pci"))
		vd_set(&plug.bus, NULL);
	if (vd_starts(driver, "vfio-pci"))
		*vd_push(&r->domain->hostdevs) = (struct vd_topo_hostdev){
			.host_busid = host ? vd_busid_normal(host) : NULL,
			.plug = plug,
		};
	else if (bus != VD_TOPO_NONE)
		r->domain->buses.at[bus].holds_emulated = true;
}

static bool is_huge(const struct vd_settings *backend)
{
	return vd_has(vd_settings_get(backend, "mem-path"), "huge") ||
	       vd_same(vd_settings_get(backend, "hugetlb"), "on") ||
	       vd_same(vd_settings_get(backend, "hugetlb"), "true");
}

static char *set_of(const char *list)
{
	struct vd_cpuset set;

	return list && vd_cpuset_parse_list(&set, list) ? vd_cpuset_list(&set) : NULL;
}

/* Gives the size of the backend with that id, and notes its pages and the nodes it is bound to. */
static struct vd_int use_backend(struct reader *r, const char *id, char **host_nodes)
{
	vd_autosettings struct vd_settings backend = { 0 };
	const char *value = id ? vd_settings_get(&r->backends, id) : NULL;

	if (!value)
		return (struct vd_int){ 0 };
	vd_qemu_properties(value, &backend);
	r->domain->hugepages |= is_huge(&backend);
	r->small_pages |= !is_huge(&backend);
	free(*host_nodes);
	*host_nodes = set_of(vd_settings_get(&backend, "host-nodes"));
	return size_of(vd_settings_get(&backend, "size"), 1);
}

static void read_cell(struct reader *r, const struct vd_settings *properties)
{
	struct vd_topo_cell *cell = vd_push(&r->domain->cells);
	struct vd_int id = number(properties, "nodeid");

	cell->id = id.known ? (int)(id.value & INT16_MAX) : (int)r->domain->cells.count - 1;
	cell->cpus = set_of(vd_settings_get(properties, "cpus"));
	cell->memory_bytes =
		use_backend(r, vd_settings_get(properties, "memdev"), &cell->host_nodes);
}

static void read_option(struct reader *r, const char *option, const char *value)
{
	vd_autosettings struct vd_settings properties = { 0 };
	struct vd_topo_domain *domain = r->domain;
	const char *first;

	vd_qemu_properties(value, &properties);
	first = vd_settings_get(&properties, "driver");
	if (vd_qemu_is_option(option, "device") && domain->buses.count <= VD_TOPO_MAX_BUSES) {
		read_device(r, &properties);
	} else if (vd_qemu_is_option(option, "numa") && vd_same(first, "node")) {
		read_cell(r, &properties);
	} else if (vd_qemu_is_option(option, "name")) {
		vd_set(&domain->name, vd_or(vd_settings_get(&properties, "guest"), first));
	} else if (vd_qemu_is_option(option, "smp")) {
		domain->vcpus = vd_xml_number(vd_or(vd_settings_get(&properties, "cpus"), first));
	} else if (vd_qemu_is_option(option, "m")) {
		domain->memory_bytes =
			size_of(vd_or(vd_settings_get(&properties, "size"), first), VD_MIB);
	} else if (vd_qemu_is_option(option, "mem-path")) {
		domain->hugepages |= vd_has(value, "huge");
	} else if (vd_qemu_is_option(option, "machine") || vd_qemu_is_option(option, "M")) {
		first = vd_or(vd_settings_get(&properties, "type"), first);
		if (first)
			vd_set(&domain->machine_type, first);
		use_backend(r, vd_settings_get(&properties, "memory-backend"), &domain->host_nodes);
	}
}

static void find_backends(struct reader *r, const struct vd_strings *words)
{
	for (size_t i = 0; i + 1 < words->count && r->backends.count <= VD_TOPO_MAX_CPUS; i++) {
		vd_autosettings struct vd_settings object = { 0 };

		if (!vd_qemu_is_option(words->at[i], "object"))
			continue;
		vd_qemu_properties(words->at[i + 1], &object);
		if (vd_starts(vd_settings_get(&object, "driver"), "memory-backend") &&
		    vd_settings_get(&object, "id"))
			vd_settings_set(&r->backends, vd_settings_get(&object, "id"),
					words->at[i + 1], NULL);
	}
}

struct vd_topo_domain *vd_topo_qemu_read(const char *name, const struct vd_strings *words,
					 struct vd_error *err)
{
	vd_auto(vd_topo_domain) struct vd_topo_domain *domain = vd_new(struct vd_topo_domain);
	struct reader r = { .domain = domain };

	domain->file = vd_copy(name);
	domain->from_qemu = true;
	vd_push(&domain->buses)->id = vd_copy("pcie.0");
	find_backends(&r, words);
	for (size_t i = 0; i + 1 < words->count; i++)
		if (words->at[i][0] == '-' && words->at[i + 1][0] != '-')
			read_option(&r, words->at[i], words->at[i + 1]);
	vd_settings_clear(&r.backends);
	domain->hugepages &= !r.small_pages;
	return vd_topo_domain_finish(domain, err) ? NULL : vd_steal(&domain);
}
