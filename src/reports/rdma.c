#include "reports/rdma.h"

#include "base/stats.h"
#include "base/units.h"

#include <inttypes.h>
#include <math.h>

/* Beyond this many rows only the slowest are shown, unless --verbose. */
#define MOST_ROWS 32
#define MOST_LISTED 8
#define POOR_SHARE 0.5
/* An interval this far below its flow's mean was a stall. */
#define STALL_SHARE 0.25

/* The rows of one run, in one of the view's lists. */
struct rows {
	const struct vd_flow_row *at;
	size_t count;
};

/* Takes the rows of `run` from the front of what is left of a list. */
static struct rows take_rows(struct rows *rest, const struct vd_rdma_run *run)
{
	struct rows rows = { rest->at, 0 };

	for (; rest->count && rest->at->run == run; rest->count--, rest->at++)
		rows.count++;
	return rows;
}

static struct rows all_of(const struct vd_flow_rows *list)
{
	return (struct rows){ list->at, list->count };
}

/* On one node its name would only repeat. */
static char *end_text(const struct vd_flow_row *row, bool from)
{
	const struct vd_flow_end *end = from ? &row->flow->from : &row->flow->to;

	return end->nic && vd_same(row->from_node, row->to_node) ? vd_copy(end->nic) :
								   vd_flow_end_text(end);
}

static void add_ends(struct vd_table *table, const struct vd_flow_row *row)
{
	vd_autofree char *from = end_text(row, true);
	vd_autofree char *to = end_text(row, false);

	vd_table_cell(table, VD_PLAIN, "%s", from);
	vd_table_cell(table, VD_PLAIN, "%s", to);
}

static char *memory_text(const struct vd_rdma_load *load, enum vd_registration registration)
{
	bool source = load->source_memory == VD_MEMORY_GPU;
	bool target = load->target_memory == VD_MEMORY_GPU;
	const char *way = registration == VD_REGISTER_DMABUF  ? " (dma-buf)" :
			  registration == VD_REGISTER_PEERMEM ? " (peermem)" :
								"";

	if (source == target)
		return vd_format("%s memory%s", source ? "GPU" : "host", way);
	return vd_format("from %s to %s memory%s", source ? "GPU" : "host", target ? "GPU" : "host",
			 way);
}

static void describe_load(struct vd_term *term, const struct vd_rdma_run *run, struct rows rows,
			  bool with_size)
{
	const struct vd_rdma_load *load = &run->load;
	vd_autofree char *memory = memory_text(load, rows.count ? rows.at->registration : 0);
	vd_autostrings struct vd_strings parts = { 0 };

	vd_strings_addf(&parts, "RDMA %s%s%s",
			load->operation ? vd_operation_names[load->operation] : "test",
			with_size ? " of " : "",
			with_size ? vd_size_text(load->size_bytes).text : "");
	vd_strings_add(&parts, memory);
	vd_strings_add(&parts, run->ring			? "in a ring" :
			       vd_is_true(run->both_directions) ? "both directions" :
								  "one direction");
	vd_strings_add(&parts,
		       run->concurrency == VD_ALL_AT_ONCE ? "all at once" : "one at a time");
	vd_strings_addf(&parts, "%u QP%s of depth %u", load->qps, vd_plural(load->qps),
			load->depth);
	if (load->traffic_class.known)
		vd_strings_addf(&parts, "traffic class %" PRId64, load->traffic_class.value);
	if (load->pkey_index.value)
		vd_strings_addf(&parts, "P_Key index %" PRId64, load->pkey_index.value);
	if (load->service_level.known)
		vd_strings_addf(&parts, "service level %" PRId64, load->service_level.value);
	if (load->rdma_cm)
		vd_strings_add(&parts, "through rdma_cm");

	vd_autofree char *text = vd_strings_join(&parts, ", ");

	vd_term_text(term, 2, VD_DIM, "%s, for %g s.", text, load->seconds);
}

static char *remarks_on(const struct vd_flow_row *row)
{
	vd_autostrings struct vd_strings remarks = { 0 };

	if (vd_is_false(row->nics_confirmed))
		vd_strings_add(&remarks,
			       "the byte counters of these NICs did not see this traffic");
	if (row->slowest_interval_gbps.known &&
	    row->slowest_interval_gbps.value < STALL_SHARE * row->gbps.value)
		vd_strings_addf(&remarks, "stalled for %s s",
				vd_number_text(row->flow->longest_gap_s.value).text);
	if (row->limited_by == VD_LIMIT_PCIE)
		vd_strings_add(&remarks, "PCIe sets the ceiling");
	if (row->limited_by >= VD_LIMIT_SHARED_PORT)
		vd_strings_addf(&remarks, "shares a %s",
				row->limited_by == VD_LIMIT_SHARED_PORT ? "port" : "PCIe link");
	if (row->from_counters && row->from_counters[0])
		vd_strings_addf(&remarks, "sender: %s", row->from_counters);
	if (row->to_counters && row->to_counters[0])
		vd_strings_addf(&remarks, "receiver: %s", row->to_counters);
	if (!remarks.count && row->from_counters && row->to_counters)
		vd_strings_add(&remarks, "quiet");
	return vd_strings_join(&remarks, "; ");
}

static void add_rate(struct vd_table *table, const struct vd_flow_row *row)
{
	vd_autofree char *remarks = remarks_on(row);
	double share = row->ceiling_share.value;

	add_ends(table, row);
	vd_table_cell(table, VD_PLAIN, "%s", vd_number_text(row->gbps.value).text);
	if (row->ceiling_share.known)
		vd_table_cell(table,
			      vd_flow_at_ceiling(row) ? VD_GOOD :
			      share < POOR_SHARE      ? VD_BAD :
							VD_WARN,
			      "%.0f%% of %s", 100 * share,
			      vd_number_text(row->ceiling_gbps.value).text);
	else
		vd_table_cell(table, VD_DIM, "unknown");
	vd_table_cell(table, VD_PLAIN, "%s", remarks);
}

static void add_latency(struct vd_table *table, const struct vd_flow_row *row)
{
	const struct vd_latency *l = row->latency;

	if (!l)
		return;

	double times_us[] = { l->min_us, l->p50_us, l->p90_us, l->p99_us, l->p999_us, l->max_us };

	add_ends(table, row);
	for (size_t i = 0; i < VD_COUNT(times_us); i++)
		vd_table_cell(table, VD_PLAIN, "%s", vd_number_text(times_us[i]).text);
}

struct spread {
	double slowest, median, fastest, sum;
	double cut; /* the rate of the MOST_ROWS-th slowest */
};

static struct spread spread_of(struct rows rows, bool latency)
{
	vd_autoarray struct vd_reals values = { 0 };
	struct spread spread = { 0 };

	vd_for_each(row, &rows) {
		*vd_push(&values) =
			latency && row->latency ? row->latency->p50_us : row->gbps.value;
		spread.sum += row->gbps.value;
	}
	if (!values.count)
		return spread;
	spread.slowest = vd_quantile(values.at, values.count, 0);
	spread.median = vd_median(values.at, values.count);
	spread.fastest = vd_quantile(values.at, values.count, 1);
	spread.cut = vd_quantile(values.at, values.count,
				 fmin(1, (double)MOST_ROWS / (double)values.count));
	return spread;
}

static void print_rows(struct vd_term *term, struct rows rows, bool latency)
{
	vd_autotable struct vd_table table = { .align = latency ? "llrrrrrr" : "llrrl" };
	struct spread spread = spread_of(rows, false);
	size_t shown = 0;

	if (latency)
		vd_table_header(&table, "From", "To", "min", "50%", "90%", "99%", "99.9%", "max");
	else
		vd_table_header(&table, "From", "To", "Gb/s", "Of ceiling", "Counters and remarks");
	vd_for_each(row, &rows) {
		if (!term->verbose && (row->gbps.value > spread.cut || shown == MOST_ROWS))
			continue;
		shown++;
		(latency ? add_latency : add_rate)(&table, row);
	}
	vd_term_blank(term);
	vd_term_table(term, 2, &table);
	vd_term_blank(term);
	if (shown < rows.count)
		vd_term_text(term, 2, VD_DIM,
			     "These are the slowest %zu of %zu; --verbose shows all.", shown,
			     rows.count);
	if (latency)
		vd_term_text(term, 2, VD_DIM,
			     "Microseconds from post to completion: one round trip.");
	else if (rows.count > 1 && rows.at->run->concurrency == VD_ALL_AT_ONCE)
		vd_term_text(term, 2, VD_PLAIN, "%zu flows carried %s Gb/s together.", rows.count,
			     vd_number_text(spread.sum).text);
}

/* One line for each run: for a size sweep, for follow-ups, and for files. */
static void print_summaries(struct vd_term *term, const char *title, struct rows rest)
{
	vd_autotable struct vd_table table = { .align = "lrrrr" };
	bool latency = rest.at->run->load.latency;

	vd_table_header(&table, title, "Flows", latency ? "Lowest median, us" : "Slowest, Gb/s",
			"Median", latency ? "Highest" : "Fastest");
	while (rest.count) {
		const struct vd_rdma_run *run = rest.at->run;
		struct rows rows = take_rows(&rest, run);
		struct spread spread = spread_of(rows, latency);

		vd_table_cell(&table, VD_PLAIN, "%s", vd_or(run->step, "unnamed"));
		vd_table_cell(&table, VD_PLAIN, "%zu", rows.count);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(spread.slowest).text);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(spread.median).text);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(spread.fastest).text);
	}
	vd_term_table(term, 2, &table);
}

static void print_perftests(struct vd_term *term, struct rows rows)
{
	vd_autotable struct vd_table table = { .align = "lllrr" };

	vd_table_header(&table, "From", "To", "Test", "Gb/s", "Of ceiling");
	vd_for_each(row, &rows) {
		vd_autofree char *memory = memory_text(&row->run->load, VD_REGISTER_ANY);

		if (vd_same(row->tool, VD_OWN_TOOL))
			continue;
		add_ends(&table, row);
		vd_table_cell(&table, VD_PLAIN, "%s, %s, %s%s", vd_or(row->tool, "perftest"),
			      vd_size_text(row->size_bytes).text,
			      vd_has(memory, "GPU") ? "GPU" : "host",
			      row->flow->half_of_sum ? ", half of -b" : "");
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(row->gbps.value).text);
		if (row->ceiling_share.known)
			vd_table_cell(&table, VD_PLAIN, "%.0f%%", 100 * row->ceiling_share.value);
		else
			vd_table_cell(&table, VD_DIM, "unknown");
	}
	if (table.cells.count == strlen(table.align))
		return;
	vd_term_heading(term, "perftest results");
	vd_term_table(term, 2, &table);
}

static bool is_size_sweep(struct rows rows)
{
	return rows.count && vd_starts(rows.at->step, "size ") &&
	       rows.at->run != rows.at[rows.count - 1].run;
}

static void print_own_runs(struct vd_term *term, struct rows rest)
{
	if (is_size_sweep(rest) && !term->verbose) {
		vd_term_heading(term, "RDMA by message size");
		describe_load(term, rest.at->run, rest, false);
		vd_term_blank(term);
		print_summaries(term, "Round", rest);
		return;
	}
	if (rest.count > MOST_ROWS && rest.at->run->search_round.known && !term->verbose) {
		vd_term_heading(term, "RDMA between pairs of nodes");
		describe_load(term, rest.at->run, rest, true);
		vd_term_blank(term);
		print_summaries(term, "Round", rest);
		return;
	}
	while (rest.count) {
		const struct vd_rdma_run *run = rest.at->run;
		struct rows rows = take_rows(&rest, run);

		if (!vd_same(run->tool, VD_OWN_TOOL))
			continue;
		vd_term_heading(term, "RDMA: %s", vd_or(run->step, "flows"));
		describe_load(term, run, rows, true);
		print_rows(term, rows, run->load.latency);
		if (run->software && !run->load.latency && !rows.at->ceiling_gbps.known)
			vd_term_text(
				term, 2, VD_DIM,
				"A software NIC has no rate of its own; --link-rate gives it one.");
	}
}

static void list_some(struct vd_term *term, const char *heading, const struct vd_strings *lines)
{
	size_t shown = term->verbose ? lines->count : VD_MIN(lines->count, MOST_LISTED);

	if (!lines->count)
		return;
	vd_term_heading(term, "%s", heading);
	for (size_t i = 0; i < shown; i++)
		vd_term_item(term, 2, "-", "%s", lines->at[i]);
	if (shown < lines->count)
		vd_term_text(term, 2, VD_DIM, "and %zu more; --verbose shows all.",
			     lines->count - shown);
}

/* Failures come in runs of one cause, such as a missing library, so each run is told once. */
static void tell_failures(struct vd_strings *lines, struct rows rest)
{
	while (rest.count) {
		const struct vd_flow_row *first = rest.at;
		vd_autostrings struct vd_strings flows = { 0 };

		for (; rest.count && vd_same(rest.at->fault.text, first->fault.text);
		     rest.count--, rest.at++) {
			vd_autofree char *from = end_text(rest.at, true);
			vd_autofree char *to = end_text(rest.at, false);

			if (!rest.at->run->follow_up)
				vd_strings_addf(&flows, "%s to %s", from, to);
		}

		vd_autofree char *list = vd_strings_brief(&flows, MOST_LISTED / 2);

		if (flows.count)
			vd_strings_addf(lines, "%s: %s", list,
					vd_or(first->fault.text, "no figure"));
	}
}

static void print_omissions(struct vd_term *term, const struct vd_rdma_view *view)
{
	vd_autostrings struct vd_strings failures = { 0 };
	vd_autostrings struct vd_strings left_out = { 0 };

	tell_failures(&failures, all_of(&view->failed_flows));
	vd_for_each(left, &view->left_out_nics) {
		vd_autofree char *nic = vd_flow_end_text(
			&(struct vd_flow_end){ .node = left->node, .nic = left->nic });

		vd_strings_addf(&left_out, "%s: %s", nic, vd_or(left->reason, "no reason given"));
	}
	list_some(term, "Flows that failed", &failures);
	list_some(term, "Left out", &left_out);
}

void vd_report_rdma(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_rdma_view *view = result->views.rdma;

	print_own_runs(term, all_of(&view->flows));
	print_perftests(term, all_of(&view->flows));
	if (view->follow_up_flows.count && term->verbose) {
		print_own_runs(term, all_of(&view->follow_up_flows));
	} else if (view->follow_up_flows.count) {
		vd_term_heading(term, "Follow-up rounds");
		print_summaries(term, "Round", all_of(&view->follow_up_flows));
	}
	print_omissions(term, view);
}
