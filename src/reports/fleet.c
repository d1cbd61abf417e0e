#include "reports/fleet.h"

#include "base/units.h"
#include "cluster/hostlist.h"

/* Without --verbose. */
#define MOST_ROWS 16

static void report_left_out(struct vd_term *term, size_t count)
{
	if (!term->verbose && count > MOST_ROWS)
		vd_term_text(term, 2, VD_DIM, "and %zu more (--verbose)", count - MOST_ROWS);
}

static void report_agents(struct vd_term *term, const struct vd_fleet_view *fleet)
{
	vd_autostrings struct vd_strings lost = { 0 };

	vd_for_each(row, &fleet->nodes) {
		if (!row->answered)
			vd_strings_add(&lost, row->name);
	}
	vd_term_heading(term, "Nodes: %zu of %zu answered (%s)", fleet->nodes.count - lost.count,
			fleet->nodes.count, vd_or(fleet->launcher, "saved"));
	if (vd_is_true(fleet->rehearsal))
		vd_term_text(term, 2, VD_WARN,
			     "This is a rehearsal: every node is this one machine, so its figures "
			     "say nothing of a cluster.");
	if (lost.count && !fleet->search) {
		vd_autofree char *hosts = vd_hostlist_fold(&lost);

		vd_term_item(term, 2, "lost:", "%s", hosts);
	}
}

static void report_rails(struct vd_term *term, const struct vd_search_view *search)
{
	vd_autotable struct vd_table table = { .align = "lrr" };

	vd_table_header(&table, "Rail", "Usual Gb/s", "Of ceiling");
	vd_for_each(rail, &search->rails) {
		vd_table_cell(&table, VD_PLAIN, "%s", rail->nic);
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(rail->usual_gbps).text);
		if (rail->ceiling_gbps.known)
			vd_table_cell(&table, VD_PLAIN, "%.0f%%",
				      100 * rail->usual_gbps / rail->ceiling_gbps.value);
		else
			vd_table_cell(&table, VD_DIM, "unknown");
	}
	if (search->rails.count)
		vd_term_table(term, 2, &table);
}

static void report_culprits(struct vd_term *term, const struct vd_search_view *search)
{
	vd_autotable struct vd_table table = { .align = "lllrr" };
	size_t rows = 0;

	vd_table_header(&table, "Slow node", "NIC", "When", "Gb/s", "Of usual");
	vd_for_each(culprit, &search->culprits) {
		bool folded = culprit->whole_node && !term->verbose;

		if (folded && culprit > search->culprits.at &&
		    vd_same(culprit[-1].node, culprit->node))
			continue;
		if (rows++ >= MOST_ROWS && !term->verbose)
			continue;
		vd_table_cell(&table, VD_BAD, "%s", culprit->node);
		vd_table_cell(&table, VD_PLAIN, "%s%s", culprit->nic, folded ? ", like all" : "");
		vd_table_cell(&table, VD_PLAIN, "%s", vd_direction_text(culprit->direction));
		vd_table_cell(&table, VD_PLAIN, "%s", vd_number_text(culprit->best_gbps).text);
		vd_table_cell(&table, VD_BAD, "%.0f%%",
			      100 * culprit->best_gbps / culprit->usual_gbps);
	}
	if (!rows)
		return;
	vd_term_blank(term);
	vd_term_table(term, 2, &table);
	report_left_out(term, rows);
}

static void report_rings(struct vd_term *term, const struct vd_search_view *search)
{
	vd_autotable struct vd_table table = { .align = "rrrr" };

	if (!search->rings.count)
		return;
	vd_table_header(&table, "Rings of", "Slow flows", "Median of a pair", "Slowest");
	vd_for_each(step, &search->rings) {
		vd_table_cell(&table, VD_PLAIN, "%u", step->ring_nodes);
		vd_table_cell(&table, step->slow_flows ? VD_WARN : VD_PLAIN, "%u of %u",
			      step->slow_flows, step->flows);
		vd_table_cell(&table, VD_PLAIN, "%.0f%%", 100 * step->median_share);
		vd_table_cell(&table, VD_PLAIN, "%.0f%%", 100 * step->slowest_share);
	}
	vd_term_blank(term);
	vd_term_table(term, 2, &table);
}

static char *fold_first(char **names, size_t count)
{
	return vd_hostlist_fold(&(struct vd_strings){ names, count });
}

/* How many of the names fold into less than `room`; at least one. The step doubles, then halves. */
static size_t count_fitting(char **names, size_t count, size_t room)
{
	size_t fitting = 1;
	bool growing = true;

	for (size_t step = 1; step && fitting < count; step = growing ? 2 * step : step / 2) {
		size_t tried = VD_MIN(fitting + step, count);
		vd_autofree char *list = fold_first(names, tried);

		if (strlen(list) < room)
			fitting = tried;
		else
			growing = false;
	}
	return fitting;
}

/* A long list is printed in pieces, each a whole host list, so that none is broken by wrapping. */
static void report_hosts(struct vd_term *term, const struct vd_fleet_view *fleet,
			 enum vd_node_outcome outcome, const char *label)
{
	const size_t room = VD_TERM_COLUMNS - 2 - strlen(label) - 1;
	vd_autostrings struct vd_strings names = { 0 };

	vd_for_each(row, &fleet->nodes) {
		if (row->outcome == outcome)
			vd_strings_add(&names, row->name);
	}
	for (size_t first = 0, count = 0; first < names.count; first += count) {
		count = count_fitting(names.at + first, names.count - first, room);

		vd_autofree char *list = fold_first(names.at + first, count);

		vd_term_line(term, VD_PLAIN, "  %-*s %s%s", (int)strlen(label), first ? "" : label,
			     list, first + count < names.count ? "," : "");
	}
}

static void report_search(struct vd_term *term, const struct vd_fleet_view *fleet)
{
	const struct vd_search_view *search = fleet->search;

	vd_term_heading(term, "Search in %u round%s of pairs: %zu passed, %zu failed, %zu untested",
			search->pair_rounds, vd_plural(search->pair_rounds), fleet->passed_count,
			fleet->failed_count, fleet->untested_count);
	report_rails(term, search);
	report_culprits(term, search);
	report_rings(term, search);
	vd_term_blank(term);
	vd_term_text(term, 2, VD_DIM, "A node passes if it is as fast as the others.");
	report_hosts(term, fleet, VD_OUTCOME_PASSED, "passed:  ");
	report_hosts(term, fleet, VD_OUTCOME_FAILED, "failed:  ");
	report_hosts(term, fleet, VD_OUTCOME_UNTESTED, "untested:");
}

static void report_differences(struct vd_term *term, const struct vd_differences *differences)
{
	vd_autotable struct vd_table table = { .align = "llll" };

	vd_term_heading(term, "Nodes that differ from the rest");
	vd_table_header(&table, "In", "Nodes", "Have", "Where most have");
	vd_for_each(difference, differences) {
		if (difference - differences->at == MOST_ROWS && !term->verbose)
			break;
		vd_table_cell(&table, VD_PLAIN, "%s", difference->title);
		vd_table_cell(&table, VD_WARN, "%s", difference->hosts);
		vd_table_cell(&table, VD_PLAIN, "%s", difference->value);
		vd_table_cell(&table, VD_PLAIN, "%s (%u node%s)", difference->usual,
			      difference->usual_count, vd_plural(difference->usual_count));
	}
	vd_term_table(term, 2, &table);
	report_left_out(term, differences->count);
}

void vd_report_fleet(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_fleet_view *fleet = result->views.fleet;

	if (fleet->nodes.count > 1 || vd_is_true(fleet->rehearsal))
		report_agents(term, fleet);
	if (fleet->search)
		report_search(term, fleet);
	if (fleet->differences.count)
		report_differences(term, &fleet->differences);
}
