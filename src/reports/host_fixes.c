#include "reports/host_fixes.h"

#include "base/utf8.h"
#include "version.h"

#define COMMENT_COLUMNS 96

const char *const vd_host_format_names[] = { "", "script", "systemd", "plan", NULL };

static const char script_usage[] =
	"#   sudo sh FILE show     lists the writes that this host needs, and makes none\n"
	"#   sudo sh FILE apply    makes them; they hold only until the next boot\n"
	"#   sudo sh FILE undo     puts back what apply changed\n";

static const char unit_usage[] =
	"#   sudo cp FILE /etc/systemd/system/" VD_PCI_UNIT "\n"
	"#   sudo systemctl enable --now " VD_PCI_UNIT "     now, and at each boot\n"
	"#   sudo systemctl disable --now " VD_PCI_UNIT "    undoes it\n"
	"# On bare metal whose GPU driver loads late, as under the GPU Operator, it refuses at "
	"boot.\n"
	"# There, put VMDIAG_ROLE=bare-metal in /etc/default/vmdiag-pci.\n";

/*
 * The NICs' driver writes Device Control as it starts, the ports' state tells which are rails, and
 * bare metal is known by its GPU driver. Whatever starts guests or jobs has to wait.
 */
static const char unit_head[] =
	"[Unit]\n"
	"Description=vmdiag: PCIe settings between GPUs and NICs\n"
	"Documentation=man:vmdiag(1)\n"
	"Wants=network-online.target\n"
	"After=network-online.target systemd-modules-load.service openibd.service\n"
	"After=nvidia-persistenced.service\n"
	"Before=libvirtd.service virtqemud.service libvirt-guests.service pve-guests.service\n"
	"Before=kubelet.service containerd.service docker.service slurmd.service\n"
	"\n"
	"[Install]\n"
	"WantedBy=multi-user.target\n"
	"\n"
	"[Service]\n"
	"Type=oneshot\n"
	"RemainAfterExit=yes\n"
	"TimeoutSec=120\n"
	"SyslogIdentifier=vmdiag-pci\n"
	"# It may set VMDIAG, the program's path, and VMDIAG_ROLE.\n"
	"EnvironmentFile=-/etc/default/vmdiag-pci\n"
	"ExecStart=/bin/sh -s apply\n"
	"ExecStop=/bin/sh -s undo\n"
	"# The script of --emit script, which the shell reads from standard input.\n"
	"StandardInput=data\n";

/* Text from a file stays one comment: a newline would end it, and a backslash continue it. */
static char *one_line(const char *text)
{
	char *line = vd_utf8_printable(text);

	for (char *at = line; (at = strpbrk(at, "\n\\"));)
		*at = '?';
	return line;
}

static void add_comment(struct vd_buffer *out, int indent, const char *text)
{
	vd_autofree char *line = one_line(text);
	vd_autostrings struct vd_strings words = { 0 };
	size_t column = 0;

	vd_strings_split(&words, line, " ");
	vd_for_each(word, &words) {
		if (!column || column + 1 + strlen(*word) > COMMENT_COLUMNS) {
			vd_buffer_addf(out, "%s#%*s", column ? "\n" : "", indent, "");
			column = 1 + (size_t)indent;
		}
		vd_buffer_addf(out, " %s", *word);
		column += 1 + strlen(*word);
	}
	vd_buffer_addf(out, "%s", column ? "\n" : "");
}

static void add_commands(struct vd_buffer *out, const char *label, const char *commands)
{
	vd_autostrings struct vd_strings lines = { 0 };

	vd_strings_split(&lines, vd_or(commands, ""), "\n");
	vd_for_each(command, &lines) {
		vd_autofree char *line = one_line(*command);

		vd_buffer_addf(out, "#       %s %s\n", label, line);
	}
}

static void describe_fixes(struct vd_buffer *out, const struct vd_host_plan *plan)
{
	vd_buffer_addf(out, "#\n# It makes these fixes where a host needs them:\n");
	vd_for_each(fix, &plan->fixes)
		vd_buffer_addf(out, "#   %s\n#     %s\n", vd_cause((*fix)->cause)->id,
			       (*fix)->effect);
	vd_buffer_addf(out, "#\n# The host that it was written from needed%s\n",
		       plan->writes.count ? ":" : " none of them.");
	vd_for_each(planned, &plan->writes) {
		vd_autofree char *command = vd_setpci_command(planned->write);

		vd_buffer_addf(out, "#   %s    (%s)\n", command, vd_cause(planned->cause)->id);
	}
}

static void describe_others(struct vd_buffer *out, const struct vd_host_plan *plan)
{
	if (plan->others.count)
		vd_buffer_addf(out, "#\n# That host has faults that this does not mend:\n");
	vd_for_each(finding, &plan->others) {
		vd_buffer_addf(out, "#   %s\n", (*finding)->id);
		vd_for_each(fix, &(*finding)->fix) {
			add_comment(out, 4, vd_or(fix->text, ""));
			add_commands(out, "fix: ", fix->command);
			add_commands(out, "undo:", fix->undo);
		}
	}
}

static void add_header(struct vd_buffer *out, const struct vd_host_plan *plan,
		       enum vd_host_format format)
{
	vd_buffer_addf(out,
		       "# " VD_HOST_EMIT_MARK " --emit %s (version " VD_VERSION ").\n#\n%s#\n"
		       "# Each host needs vmdiag, which finds its ports, and setpci. Nothing is "
		       "written to a host of\n"
		       "# another role, with other devices, or with guests or GPU jobs running.\n",
		       vd_host_format_names[format],
		       format == VD_HOST_SCRIPT ? script_usage : unit_usage);
	describe_fixes(out, plan);
	describe_others(out, plan);
	vd_buffer_addf(out, "\n");
}

static void add_chosen(struct vd_strings *words, const struct vd_pci_tree *tree, const char *option,
		       const struct vd_strings *busids)
{
	vd_for_each(busid, busids) {
		const struct vd_pci_node *node = vd_pci_tree_at(tree, *busid);

		if (node)
			vd_strings_addf(words, "%s %s", option, vd_busid_text(node->id).text);
	}
}

/* Every value is made of vmdiag's own words and of numbers, so plain quotes hold it. */
static void add_setting(struct vd_buffer *out, const char *name, const struct vd_strings *words)
{
	vd_autofree char *value = vd_strings_join(words, " ");

	vd_buffer_addf(out, "%s='%s'\n", name, value);
}

static void add_program(struct vd_buffer *out, const struct vd_host_plan *plan)
{
	const struct vd_pci_survey *survey = plan->survey;
	vd_autostrings struct vd_strings ids = { 0 };
	vd_autostrings struct vd_strings chosen = { 0 };

	vd_for_each(fix, &plan->fixes)
		vd_strings_add(&ids, vd_cause((*fix)->cause)->id);
	add_chosen(&chosen, survey->tree, "--gpu", &survey->m->pci->chosen_gpus);
	add_chosen(&chosen, survey->tree, "--nic", &survey->m->pci->chosen_nics);
	vd_buffer_addf(out, "ROLE='%s'\n", vd_role_names[survey->role]);
	add_setting(out, "DEVICES", &plan->devices);
	add_setting(out, "CHOSEN", &chosen);
	add_setting(out, "FIXES", &ids);
	vd_buffer_addf(out, "ACS_CONTROL='%s'\nISOLATING=0x%x\n\n%s",
		       vd_pci_register_names[VD_REGISTER_ACS_CONTROL], VD_ACS_ISOLATING,
		       vd_host_script);
}

/* systemd resolves \ and % in this setting, and takes an empty one to drop all before it. */
static void add_as_input(struct vd_buffer *out, const char *program)
{
	vd_autostrings struct vd_strings lines = { 0 };

	vd_strings_split(&lines, program, "\n");
	vd_for_each(line, &lines) {
		vd_buffer_addf(out, "StandardInputText=");
		for (const char *at = *line; *at; at++) {
			if (*at == '\\' || *at == '%')
				vd_buffer_add(out, at, 1);
			vd_buffer_add(out, at, 1);
		}
		vd_buffer_addf(out, "\n");
	}
}

/* Scripts that are installed read this from later versions, so lines may only be added. */
static void add_plan(struct vd_buffer *out, const struct vd_host_plan *plan)
{
	vd_autofree char *devices = vd_strings_join(&plan->devices, " ");

	vd_buffer_addf(
		out, "# " VD_HOST_EMIT_MARK " --emit plan\nrole %s\ndetected %s\ndevices %s\n",
		vd_role_names[plan->survey->role],
		plan->detected_role ? vd_role_names[plan->detected_role] : "unknown", devices);
	vd_for_each(planned, &plan->writes) {
		const struct vd_pci_write *write = &planned->write;

		vd_buffer_addf(out, "write %s %s %s %04x %04x\n", vd_cause(planned->cause)->id,
			       vd_busid_text(write->id).text, vd_pci_register_names[write->reg],
			       write->value, write->mask);
	}
	vd_for_each(finding, &plan->others)
		vd_buffer_addf(out, "other %s\n", (*finding)->id);
	vd_for_each(gap, &plan->gaps) {
		vd_autofree char *line = one_line(*gap);

		vd_buffer_addf(out, "unchecked %s\n", line);
	}
	vd_buffer_addf(out, "end\n");
}

char *vd_host_fixes_text(const struct vd_host_plan *plan, enum vd_host_format format)
{
	vd_autobuffer struct vd_buffer program = { 0 };
	struct vd_buffer out = { 0 };

	if (format == VD_HOST_PLAN) {
		add_plan(&out, plan);
	} else if (format == VD_HOST_SCRIPT) {
		vd_buffer_addf(&out, "#!/bin/sh\n");
		add_header(&out, plan, format);
		add_program(&out, plan);
	} else {
		add_header(&out, plan, format);
		add_program(&program, plan);
		vd_buffer_addf(&out, "%s", unit_head);
		add_as_input(&out, program.bytes);
	}
	return vd_buffer_take(&out);
}
