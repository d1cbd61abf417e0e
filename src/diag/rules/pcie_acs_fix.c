/* The only place that writes an ACS command. */
#include "diag/rules/pcie_common.h"
#include "pci/identity.h"

bool vd_pci_ports_add(struct vd_pci_nodes *ports, const struct vd_pci_node *port)
{
	vd_for_each(known, ports) {
		if (*known == port)
			return false;
	}
	*vd_push(ports) = port;
	return true;
}

char *vd_acs_text(const struct vd_pci_node *port)
{
	vd_autostrings struct vd_strings flags = { 0 };

	for (unsigned bit = 0; bit < VD_ACS_BITS; bit++) {
		if (vd_acs_offers(port, 1U << bit) || vd_acs_on(port, 1U << bit))
			vd_strings_addf(&flags, "%s%c", vd_acs_bit_names[bit],
					vd_acs_on(port, 1U << bit) ? '+' : '-');
	}
	return vd_strings_join(&flags, " ");
}

void vd_acs_cite(struct vd_finding *finding, const struct vd_pci_node *port)
{
	vd_autofree char *flags = vd_acs_text(port);

	vd_cite(finding, "%s: ACSCtl 0x%02x, %s", port->f->busid,
		(unsigned)port->f->acs_control.value, flags);
}

static unsigned offered(const struct vd_pci_node *port, unsigned bits)
{
	return port->f->acs_capability.known ? bits & (unsigned)port->f->acs_capability.value :
					       bits;
}

/* In config_acs an x keeps what the firmware set, so the bits that are on now are spelt out. */
static void add_boot_flags(struct vd_buffer *flags, const struct vd_pci_node *port, unsigned set,
			   unsigned clear)
{
	unsigned kept =
		(unsigned)port->f->acs_control.value & (VD_ACS_ISOLATING | VD_ACS_DIRECT_TRANS);
	unsigned ones = set | kept;

	for (unsigned bit = 1U << (VD_ACS_BITS - 1); bit; bit >>= 1)
		vd_buffer_addf(flags, "%s", clear & bit ? "0" : ones & bit ? "1" : "x");
	vd_buffer_addf(flags, "@");
}

static void add_setpci(struct vd_buffer *lines, const char *port, unsigned value, unsigned mask)
{
	vd_buffer_addf(lines, "%ssetpci -s %s ECAP_ACS+0x6.w=%04x:%04x",
		       lines->size_bytes ? "\n" : "", port, value & mask, mask);
}

/* --role is believed, but a slip in it must not end the guests' isolation unannounced. */
static void doubt_bare_metal(struct vd_finding *finding, const struct vd_pci_survey *survey)
{
	vd_for_each(node, &survey->tree->nodes) {
		if (!vd_pci_is_passed_through(node->f))
			continue;

		vd_autofree char *text =
			vd_format("First make sure that this is bare metal: %s holds %s, as it "
				  "does for a VM. If a VM "
				  "has it, change nothing, and run again with --role hypervisor.",
				  node->f->driver, node->f->busid);

		vd_fix(finding, VD_AT_HOST, text);
		return;
	}
}

void vd_acs_advise(struct vd_finding *finding, const struct vd_pci_survey *survey,
		   const struct vd_pci_nodes *ports, const struct vd_acs_change *change)
{
	vd_autobuffer struct vd_buffer command = { 0 }, undo = { 0 }, flags = { 0 };
	unsigned clear = change->clear &
			 (survey->role == VD_ROLE_BARE_METAL ? ~0U : ~(unsigned)VD_ACS_ISOLATING);
	unsigned required = survey->role == VD_ROLE_HYPERVISOR ? VD_ACS_ISOLATING : 0;
	bool ends_redirect = clear & VD_ACS_REDIRECT;

	vd_for_each(each, ports) {
		const struct vd_pci_node *port = *each;
		unsigned before = (unsigned)port->f->acs_control.value;
		unsigned set = offered(port, change->set) & ~before;
		unsigned mask = set | offered(port, clear);
		/* Made from the parsed address, so that nothing in a saved result reaches a shell.
		 */
		struct vd_short_text busid = vd_busid_text(port->id);

		if (!mask)
			continue;
		add_setpci(&command, busid.text, set, mask);
		add_setpci(&undo, busid.text, before, mask);
		vd_buffer_addf(&flags, "%s", flags.size_bytes ? ";" : "");
		if (!ends_redirect)
			add_boot_flags(&flags, port, set | offered(port, required), clear);
		vd_buffer_addf(&flags, "%s", busid.text);
	}
	if (!command.size_bytes)
		return;
	if (ends_redirect)
		doubt_bare_metal(finding, survey);

	vd_autofree char *boot = vd_format(
		"Boot with \"pci=%s=%s\" (one word, in its quotes for GRUB; Linux %s or later). "
		"Prefer that: IOMMU groups are formed at boot and do not "
		"follow setpci. On an older kernel, run the commands from a boot-time unit.",
		ends_redirect ? "disable_acs_redir" : "config_acs", flags.bytes,
		ends_redirect ? "4.19" : "6.11");

	vd_fix(finding, VD_AT_HOST, change->text, .command = command.bytes, .undo = undo.bytes,
	       .persist = vd_or(change->persist, boot));
}
