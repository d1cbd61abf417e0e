#include "reports/sweep.h"

#include "base/stats.h"
#include "base/units.h"

#include <inttypes.h>
#include <math.h>

/* Settings shown by size, and how many fit one table: a small size's figure takes 8 characters. */
#define MOST_SIZE_COLUMNS 12
#define SIZE_COLUMNS_ACROSS 6

static char *sizes_text(const struct vd_sweep *sweep)
{
	const struct vd_ints *sizes = &sweep->sizes_bytes;

	if (!sizes->count)
		return vd_copy("1 to 8 GiB (32 MiB on a slow link)");
	if (sizes->count == 1)
		return vd_copy(vd_size_text((uint64_t)sizes->at[0]).text);
	return vd_format("%s to %s", vd_size_text((uint64_t)sizes->at[0]).text,
			 vd_size_text((uint64_t)sizes->at[sizes->count - 1]).text);
}

static struct vd_short_text duration_text(double seconds)
{
	struct vd_short_text text;

	if (seconds < 100)
		snprintf(text.text, sizeof(text.text), "%.0f s", ceil(seconds));
	else
		snprintf(text.text, sizeof(text.text), "%.0f min", round(seconds / 60));
	return text;
}

/* A bound just beside zero keeps its sign, since the verdict may rest on it. */
static struct vd_short_text percent_text(double percent)
{
	struct vd_short_text text = { "0%" };

	if (fabs(percent) > 0.5)
		snprintf(text.text, sizeof(text.text), "%+.0f%%", percent);
	else if (fabs(percent) >= 0.05)
		snprintf(text.text, sizeof(text.text), "%+.1f%%", percent);
	return text;
}

static void report_site(struct vd_term *term, const struct vd_sweep_table *table)
{
	const struct vd_sweep *sweep = table->sweep;
	vd_autofree char *sizes = sizes_text(sweep);
	vd_autostrings struct vd_strings own = { 0 };
	int64_t version = sweep->nccl_version.value;

	vd_term_heading(term, "NCCL %s of %s: %u ranks on %zu %snode%s",
			vd_collective_names[sweep->collective], sizes, sweep->ranks,
			sweep->nodes.count, sweep->rehearsal ? "rehearsed " : "",
			vd_plural(sweep->nodes.count));
	if (sweep->nccl_version.known)
		vd_term_item(term, 2, "NCCL:    ", "%" PRId64 ".%" PRId64 ".%" PRId64 ", %s",
			     version / 10000, version / 100 % 100, version % 100,
			     vd_or(sweep->nccl_library, "from an unknown file"));
	if (sweep->python_nccl)
		vd_term_item(term, 2, "Python:  ",
			     "its environment has another NCCL, which PyTorch would run: %s. To "
			     "measure that one, name it with --nccl-lib.",
			     sweep->python_nccl);
	vd_for_each(setting, &sweep->environment) {
		if (vd_starts(setting->name, "NCCL_") && setting->value &&
		    !vd_names_a_place(setting->name))
			vd_strings_addf(&own, "%s=%s%s%s%s", setting->name, setting->value,
					setting->source ? " (from " : "",
					vd_or(setting->source, ""), setting->source ? ")" : "");
	}

	vd_autofree char *settings = vd_strings_join(&own, ", ");

	vd_term_item(term, 2, "Baseline:", "%s", own.count ? settings : "no NCCL variable is set");
}

static void gdr_text(struct vd_strings *parts, const struct vd_sweep_used *used)
{
	if (!used->net_sends && !used->net_receives)
		return;
	if (!used->gdr_sends && !used->gdr_receives)
		vd_strings_add(parts, "no GPUDirect");
	else if (used->gdr_sends == used->net_sends && used->gdr_receives == used->net_receives)
		vd_strings_add(parts, "GPUDirect both ways");
	else if (!used->gdr_sends && used->gdr_receives == used->net_receives)
		vd_strings_add(parts, "GPUDirect for receives only");
	else
		vd_strings_addf(parts, "GPUDirect on %u of %u sends and %u of %u receives",
				used->gdr_sends, used->net_sends, used->gdr_receives,
				used->net_receives);
}

/* The log shows no queue pair's traffic, only that NCCL took the settings. */
static void queue_pairs_text(struct vd_strings *parts, const struct vd_sweep_table *table,
			     const struct vd_sweep_row *row)
{
	static const char count[] = "NCCL_IB_QPS_PER_CONNECTION";
	static const char split[] = "NCCL_IB_SPLIT_DATA_ON_QPS";
	size_t setting = (size_t)(row - table->rows.at);
	const char *how_many = vd_sweep_value(table->sweep, setting, count);
	const char *splits = vd_sweep_value(table->sweep, setting, split);

	if (!how_many || !row->used->net_sends || !vd_strings_has(&row->used->variables, count))
		return;
	vd_strings_addf(parts, "%s queue pair%s a connection%s", how_many,
			vd_same(how_many, "1") ? "" : "s",
			!splits || !vd_strings_has(&row->used->variables, split) ? "" :
			vd_same(splits, "0") ? ", which take turns" :
					       ", which share each message");
}

static void describe_use(struct vd_strings *parts, const struct vd_sweep_table *table,
			 const struct vd_sweep_row *row)
{
	const struct vd_sweep_used *used = row->used;

	if (!used)
		return;

	vd_autofree char *nics = vd_strings_brief(&used->nics, 8);

	if (!used->net_sends && !used->net_receives)
		vd_strings_add(parts, "no network");
	else if (used->network)
		vd_strings_addf(parts, "network %s%s%s", used->network, *nics ? " on " : "", nics);
	gdr_text(parts, used);
	queue_pairs_text(parts, table, row);
	if (row->algorithm)
		vd_strings_add(parts, row->algorithm);
	if (used->protocol)
		vd_strings_addf(parts, "protocol %s", used->protocol);
	if (used->channels.known)
		vd_strings_addf(parts, "%" PRId64 " channel%s", used->channels.value,
				vd_plural((size_t)used->channels.value));
	if (used->topo_file)
		vd_strings_addf(parts, "topology file %s%s", used->topo_file,
				used->topo_file_unread ? " (not readable)" : "");
}

char *vd_sweep_verdict_text(const struct vd_sweep_row *row)
{
	char *text = vd_copy(vd_sweep_verdict_names[row->verdict]);

	for (char *dash = text; (dash = strchr(dash, '-'));)
		*dash = ' ';
	return text;
}

static enum vd_style style_of(const struct vd_sweep_row *row)
{
	if (row->verdict == VD_ROW_BETTER)
		return VD_GOOD;
	if (row->verdict == VD_ROW_WORSE)
		return VD_WARN;
	if (row->verdict >= VD_ROW_REFUSED)
		return VD_BAD;
	return row->verdict >= VD_ROW_IGNORED ? VD_DIM : VD_PLAIN;
}

static void number_cell(struct vd_table *cells, struct vd_real value)
{
	vd_table_cell(cells, VD_PLAIN, "%s", value.known ? vd_number_text(value.value).text : "");
}

static void add_row(struct vd_table *cells, const struct vd_sweep_row *row)
{
	vd_autostrings struct vd_strings pairs = { 0 };

	vd_strings_split(&pairs, row->setting, " ");

	/* Where the cell is wrapped, the sign shows that its next line is no new row. */
	vd_autofree char *setting = vd_strings_join(&pairs, " + ");
	vd_autofree char *verdict = vd_sweep_verdict_text(row);

	vd_table_cell(cells, VD_PLAIN, "%s", setting);
	vd_table_cell(cells, VD_PLAIN, "%u", row->launches);
	number_cell(cells, row->busbw_gbytes_s);
	/* A bare change with no interval would be read as a result. */
	if (row->change_low_percent.known)
		vd_table_cell(cells, VD_PLAIN, "%s (%s to %s)",
			      percent_text(row->change_percent.value).text,
			      percent_text(row->change_low_percent.value).text,
			      percent_text(row->change_high_percent.value).text);
	else if (vd_sweep_row_leans(row))
		vd_table_cell(cells, VD_PLAIN, "leans to %s",
			      percent_text(row->change_percent.value).text);
	else
		vd_table_cell(cells, VD_PLAIN, "%s", "");
	vd_table_cell(cells, style_of(row), "%s", row->verdict == VD_ROW_BASELINE ? "" : verdict);
}

static void report_rows(struct vd_term *term, const struct vd_sweep_table *table)
{
	vd_autotable struct vd_table cells = { .align = "lrrrl" };

	vd_table_header(&cells, "Setting", "Runs", "GB/s", "Change", "Verdict");
	vd_for_each(row, &table->rows)
		add_row(&cells, row);
	vd_term_blank(term);
	vd_term_table(term, 2, &cells);
}

static void report_method(struct vd_term *term, const struct vd_sweep_table *table)
{
	const struct vd_sweep *sweep = table->sweep;
	const struct vd_sweep_row *baseline = table->rows.at;
	vd_autobuffer struct vd_buffer text = { 0 };
	bool intervals = false, undecided = false;

	vd_for_each(row, &table->rows) {
		intervals |= row->change_low_percent.known;
		undecided |=
			row->verdict == VD_ROW_UNDECIDED && row->launches < table->least_repeats;
	}
	vd_buffer_addf(&text, "GB/s is the median bus bandwidth of separate launches%s, %zu in %s.",
		       sweep->sizes_bytes.count > 1 ? " (each the mean over the sizes)" : "",
		       sweep->runs.count, duration_text(sweep->elapsed_s).text);
	if (baseline->launches > 1 && baseline->busbw_gbytes_s.known)
		vd_buffer_addf(&text, " The baseline's ranged from %s to %s.",
			       vd_number_text(baseline->busbw_min_gbytes_s.value).text,
			       vd_number_text(baseline->busbw_max_gbytes_s.value).text);
	if (sweep->start_s > 0)
		vd_buffer_addf(&text, " One took %s s to start.",
			       vd_number_text(sweep->start_s).text);
	if (intervals)
		vd_buffer_addf(&text, " The intervals hold all together with %.0f%% confidence.",
			       100 * (1 - VD_SWEEP_RISK));
	if (undecided && baseline->verdict == VD_ROW_BASELINE)
		vd_buffer_addf(&text, " A setting needs %u launches to be decided.",
			       table->least_repeats);
	vd_term_blank(term);
	vd_term_text(term, 2, VD_DIM, "%s", text.bytes);
}

/* What sets a row apart from the baseline, or why it has no comparison. NULL if nothing. */
static char *note_on(const struct vd_sweep_table *table, const struct vd_sweep_row *row)
{
	vd_autostrings struct vd_strings baseline = { 0 };
	vd_autostrings struct vd_strings own = { 0 };
	vd_autostrings struct vd_strings changes = { 0 };
	vd_autostrings struct vd_strings sentences = { 0 };

	if (row != table->rows.at)
		describe_use(&baseline, table, table->rows.at);
	describe_use(&own, table, row);
	vd_for_each(part, &own) {
		if (!vd_strings_has(&baseline, *part))
			vd_strings_add(&changes, *part);
	}

	vd_autofree char *used = vd_strings_join(&changes, ", ");

	if (changes.count)
		vd_strings_addf(&sentences, "used %s", used);
	if (row->two_node_tree)
		vd_strings_addf(
			&sentences,
			"on two nodes that is not network bandwidth: the network carried %s GB/s",
			vd_number_text(row->network_gbytes_s.value).text);
	if (row->reason)
		vd_strings_add(&sentences, row->reason);
	if (row->verdict >= VD_ROW_REFUSED && row->failure && row->failure->log_end.count) {
		const struct vd_strings *lines = &row->failure->log_end;

		vd_strings_addf(&sentences, "NCCL's log ends: %s", lines->at[lines->count - 1]);
	}
	return sentences.count ? vd_strings_join(&sentences, "; ") : NULL;
}

/* Rows with the same note share it. */
static void report_notes(struct vd_term *term, const struct vd_sweep_table *table)
{
	vd_autostrings struct vd_strings notes = { 0 };
	vd_autostrings struct vd_strings told = { 0 };

	vd_for_each(row, &table->rows)
		*vd_push(&notes) = note_on(table, row);
	for (size_t i = 0; i < notes.count; i++) {
		vd_autostrings struct vd_strings labels = { 0 };

		if (!notes.at[i] || !vd_strings_add_once(&told, notes.at[i]))
			continue;
		if (told.count == 1)
			vd_term_heading(term, "What NCCL did");
		for (size_t j = i; j < notes.count; j++) {
			if (vd_same(notes.at[j], notes.at[i]))
				vd_strings_add(&labels, table->rows.at[j].setting);
		}

		vd_autofree char *names =
			vd_strings_brief(&labels, term->verbose ? labels.count : 3);

		vd_term_item(term, 2, "-", "%s: %s", names, notes.at[i]);
	}
}

static void count_cell(struct vd_table *cells, struct vd_int count)
{
	vd_table_count(cells, count.value ? VD_WARN : VD_PLAIN, count, "");
}

static bool any_moved(const struct vd_sweep_counters *c)
{
	return c->pauses_sent.value || c->pauses_received.value || c->congestion_notices.value ||
	       c->losses.value || c->pcie_stalls.value;
}

static bool any_read(const struct vd_sweep_counters *c)
{
	return c && (c->pauses_sent.known || c->pauses_received.known ||
		     c->congestion_notices.known || c->losses.known || c->pcie_stalls.known);
}

static void report_counters(struct vd_term *term, const struct vd_sweep_table *table)
{
	vd_autotable struct vd_table cells = { .align = "lrrrrr" };
	const struct vd_sweep_counters *seen = NULL;
	bool moved = false;

	vd_table_header(&cells, "Setting", "Pause tx", "Pause rx", "CNPs", "Lost", "Stalls");
	vd_for_each(row, &table->rows) {
		if (!any_read(row->counters))
			continue;
		seen = row->counters;
		moved |= any_moved(seen);
		vd_table_cell(&cells, VD_PLAIN, "%s", row->setting);
		count_cell(&cells, seen->pauses_sent);
		count_cell(&cells, seen->pauses_received);
		count_cell(&cells, seen->congestion_notices);
		count_cell(&cells, seen->losses);
		count_cell(&cells, seen->pcie_stalls);
	}
	if (!table->sweep->runs.count)
		return;
	vd_term_heading(term, "NIC counters in one launch, over all nodes");
	if (!seen)
		vd_term_text(term, 2, VD_PLAIN, "None could be read: no RDMA port shows any.");
	else if (moved || term->verbose)
		vd_term_table(term, 2, &cells);
	else
		vd_term_text(term, 2, VD_PLAIN, "No counter of trouble moved under any setting%s.",
			     seen->pauses_sent.known ? "" :
						       ", but these NICs show no pause frames");
}

static void print_size_columns(struct vd_term *term, const struct vd_ints *sizes,
			       const struct vd_sweep_row *const *columns, size_t first, size_t end)
{
	char align[SIZE_COLUMNS_ACROSS + 2] = "";
	vd_autotable struct vd_table cells = { .align = memset(align, 'r', end - first + 1) };

	vd_table_cell(&cells, VD_BOLD, "Size");
	for (size_t i = first; i < end; i++) {
		char label[] = { (char)('A' + i), '\0' };

		vd_term_item(term, 2, label, "%s", columns[i]->setting);
		vd_table_cell(&cells, VD_BOLD, "%s", label);
	}
	for (size_t size = 0; size < sizes->count; size++) {
		vd_table_cell(&cells, VD_PLAIN, "%s", vd_size_text((uint64_t)sizes->at[size]).text);
		for (size_t i = first; i < end; i++)
			number_cell(&cells, vd_real(columns[i]->busbw_by_size_gbytes_s.at[size]));
	}
	vd_term_table(term, 2, &cells);
}

static void report_sizes(struct vd_term *term, const struct vd_sweep_table *table)
{
	const struct vd_sweep_row *columns[MOST_SIZE_COLUMNS];
	size_t count = 0, more = 0;

	vd_for_each(row, &table->rows) {
		bool compared = row->verdict >= VD_ROW_BASELINE && row->verdict <= VD_ROW_UNDECIDED;

		if (!compared || row->busbw_by_size_gbytes_s.count < 2)
			continue;
		if (count < VD_COUNT(columns))
			columns[count++] = row;
		else
			more++;
	}
	if (!count)
		return;
	vd_term_heading(term, "Bus bandwidth by size, GB/s");
	for (size_t first = 0; first < count; first += SIZE_COLUMNS_ACROSS) {
		if (first)
			vd_term_blank(term);
		print_size_columns(term, &table->sweep->sizes_bytes, columns, first,
				   VD_MIN(count, first + SIZE_COLUMNS_ACROSS));
	}
	if (more)
		vd_term_text(term, 2, VD_DIM, "--json has the other %zu setting%s.", more,
			     vd_plural(more));
}

static void report_nothing_to_keep(struct vd_term *term, const struct vd_sweep_table *table)
{
	size_t open = 0;

	vd_for_each(row, &table->rows)
		open += row->verdict == VD_ROW_UNDECIDED || row->cut_short;
	if (table->rows.at->verdict != VD_ROW_BASELINE)
		vd_term_text(term, 2, VD_PLAIN,
			     "None can be advised without a baseline that runs.");
	else if (open)
		vd_term_text(term, 2, VD_PLAIN, "None is shown to be better; %zu %s still open.",
			     open, open == 1 ? "is" : "are");
	else
		vd_term_text(term, 2, VD_PLAIN, "None: no setting beat the baseline.");
}

static void report_keepers(struct vd_term *term, const struct vd_sweep_table *table)
{
	const struct vd_sweep *sweep = table->sweep;
	vd_autofree char *sizes = sizes_text(sweep);
	vd_autofree char *hidden = vd_strings_join(&table->keep_hides, " and ");

	vd_term_heading(term, "Settings worth keeping");
	if (!table->keep.count) {
		report_nothing_to_keep(term, table);
		return;
	}
	vd_for_each(setting, &table->keep) {
		vd_autofree char *command = vd_sweep_command(setting->name, setting->value);

		vd_term_command(term, 4, command);
	}
	vd_term_text(term, 2, VD_PLAIN,
		     "%s for %s of %s%s. Time a real job with %s before you keep %s.",
		     percent_text(table->keep_change_percent.value).text,
		     vd_collective_names[sweep->collective], sizes,
		     sweep->rehearsal ? " in this rehearsal" : "",
		     table->keep.count > 1 ? "them" : "it", table->keep.count > 1 ? "them" : "it");
	if (*hidden)
		vd_term_text(term, 2, VD_WARN, "This is a workaround and no fix: it hides %s.",
			     hidden);
}

static void report_end(struct vd_term *term, const struct vd_sweep *sweep)
{
	if (sweep->end != VD_SWEEP_FINISHED)
		vd_term_text(term, 2, VD_WARN, "The sweep is not finished: %s.",
			     vd_sweep_end_text(sweep->end));
}

static void report_inside_nodes(struct vd_term *term, const struct vd_sweep_view *view)
{
	const struct vd_sweep_table *slowest = NULL;
	vd_autoarray struct vd_reals rates = { 0 };

	vd_for_each(table, &view->sweeps) {
		struct vd_real rate = table->rows.at->busbw_gbytes_s;

		if (!vd_sweep_is_inside_a_node(view, table) || !rate.known)
			continue;
		*vd_push(&rates) = rate.value;
		if (!slowest || rate.value < slowest->rows.at->busbw_gbytes_s.value)
			slowest = table;
	}
	if (!slowest)
		return;

	vd_autofree char *sizes = sizes_text(slowest->sweep);

	vd_term_heading(term, "NCCL all-reduce of %s inside each of %zu node%s", sizes, rates.count,
			vd_plural(rates.count));
	vd_term_text(term, 2, VD_PLAIN, "The median node reaches %s GB/s, and the slowest, %s, %s.",
		     vd_number_text(vd_median(rates.at, rates.count)).text,
		     *slowest->sweep->nodes.at,
		     vd_number_text(slowest->rows.at->busbw_gbytes_s.value).text);
}

void vd_report_sweep(struct vd_term *term, const struct vd_result *result)
{
	vd_for_each(table, &result->views.sweep->sweeps) {
		if (!table->sweep->nodes.count ||
		    vd_sweep_is_inside_a_node(result->views.sweep, table))
			continue;
		report_site(term, table);
		report_rows(term, table);
		report_method(term, table);
		report_end(term, table->sweep);
		report_notes(term, table);
		report_sizes(term, table);
		report_counters(term, table);
		if (table->rows.count > 1)
			report_keepers(term, table);
	}
	report_inside_nodes(term, result->views.sweep);
}

void vd_report_sweep_brief(struct vd_term *term, const struct vd_result *result)
{
	vd_for_each(table, &result->views.sweep->sweeps) {
		if (!table->sweep->nodes.count ||
		    vd_sweep_is_inside_a_node(result->views.sweep, table))
			continue;
		report_site(term, table);
		report_rows(term, table);
		report_end(term, table->sweep);
		report_notes(term, table);
	}
	report_inside_nodes(term, result->views.sweep);
}

void vd_report_sweep_plan(struct vd_term *term, const struct vd_sweep *sweep,
			  const struct vd_sweep_estimate *estimate)
{
	vd_autofree char *sizes = sizes_text(sweep);

	vd_term_heading(term, "Plan: %s of %s", vd_collective_names[sweep->collective], sizes);
	vd_for_each(setting, &sweep->settings) {
		vd_autofree char *label = vd_sweep_setting_label(setting);

		vd_term_item(term, 2, "-", "%s%s", label,
			     setting->variant ? ", after a gain from the same variables" : "");
	}
	if (!sweep->grid && sweep->settings.count > 2 &&
	    !sweep->settings.at[sweep->settings.count - 1].combined)
		vd_term_item(term, 2, "-", "then the winners together, if there are several");
	vd_term_blank(term);
	vd_term_text(term, 2, VD_PLAIN,
		     "%u launches (about %s) if the differences are clear, and up to %u (%s) if "
		     "not, at %s %.1f s a launch. A setting that does not apply is launched once "
		     "at most. The budget is %s.",
		     estimate->likely_launches,
		     duration_text(estimate->likely_launches * estimate->launch_s).text,
		     estimate->most_launches,
		     duration_text(estimate->most_launches * estimate->launch_s).text,
		     sweep->runs.count ? "the measured" : "a guessed", estimate->launch_s,
		     duration_text(estimate->budget_s).text);
	if (sweep->leaning_repeats > sweep->repeats)
		vd_term_text(
			term, 2, VD_PLAIN,
			"A setting that leans one way after %u launches goes on, to %u at most.",
			sweep->repeats, sweep->leaning_repeats);
}

void vd_add_conf_lines(struct vd_buffer *text, const struct vd_sweep *sweep,
		       const struct vd_settings *keep)
{
	vd_for_each(own, &sweep->environment) {
		bool is_users = vd_starts(own->name, "NCCL_") && !vd_names_a_place(own->name) &&
				(!own->source || vd_same(own->source, "--env"));
		/* The file takes the place of the one that these came from. */
		bool from_file = vd_starts(own->source, "/");

		/* NCCL reads no quotes. The environment may differ by node, and so is only named.
		 */
		if ((from_file || is_users) && own->value && !vd_settings_get(keep, own->name))
			vd_buffer_addf(text, "%s%s=%.*s\n",
				       from_file ? "" : "# Measured with, and jobs need too: ",
				       own->name, (int)strcspn(own->value, "\n"), own->value);
	}
	vd_for_each(kept, keep) {
		if (kept->source)
			vd_buffer_addf(text,
				       "# A workaround that hides a fault: vmdiag explain %s\n",
				       kept->source);
		if (*kept->value)
			vd_buffer_addf(text, "%s=%.*s\n", kept->name,
				       (int)strcspn(kept->value, "\n"), kept->value);
		if (!*kept->value || vd_sweep_value(sweep, VD_SWEEP_BASELINE, kept->name))
			vd_buffer_addf(
				text, "# Unset %s in the environment, which wins over this file.\n",
				kept->name);
	}
}

char *vd_report_sweep_conf(const struct vd_sweep_table *table)
{
	vd_autofree char *sizes = sizes_text(table->sweep);
	struct vd_buffer text = { 0 };

	vd_buffer_addf(&text, "# From vmdiag nccl-sweep, for %s of %s on %u ranks: %s.\n",
		       vd_collective_names[table->sweep->collective], sizes, table->sweep->ranks,
		       table->keep.count ? percent_text(table->keep_change_percent.value).text :
					   "no setting was shown to be better");
	vd_for_each(id, &table->keep_hides)
		vd_buffer_addf(&text, "# A workaround that hides a fault: vmdiag explain %s\n",
			       *id);
	vd_add_conf_lines(&text, table->sweep, &table->keep);
	return vd_buffer_take(&text);
}
