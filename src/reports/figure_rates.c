#include "reports/figure_rates.h"

#include "base/stats.h"
#include "cluster/hostlist.h"

#include <math.h>

/* Bounds the grid that a saved result can ask for. */
#define MOST_RAILS 64

struct vd_rate_cell *vd_rate_cell(const struct vd_rate_grid *grid, size_t node, size_t rail)
{
	return &grid->cells[node * grid->rails.count + rail];
}

struct vd_real vd_rate_gbps(const struct vd_rate_cell *cell)
{
	struct vd_real out = cell->best_gbps[VD_SENDING], in = cell->best_gbps[VD_RECEIVING];

	return !out.known || (in.known && in.value < out.value) ? in : out;
}

struct vd_real vd_rate_share(const struct vd_rate_grid *grid, const struct vd_rate_cell *cell)
{
	struct vd_real rate = vd_rate_gbps(cell);
	double whole = grid->by_ceiling ? cell->ceiling_gbps.value : grid->usual_gbps;

	return (struct vd_real){ rate.known, whole > 0 ? rate.value / whole : 0 };
}

static struct vd_real ceiling_of_rail(const struct vd_fleet_view *fleet, size_t rail)
{
	vd_for_each(row, &fleet->search->rails) {
		if (row->rail == rail)
			return row->ceiling_gbps;
	}
	return (struct vd_real){ 0 };
}

static void fill_cell(struct vd_rate_cell *cell, const struct vd_search *search, const char *name,
		      size_t rail)
{
	size_t node = 0;

	cell->present = true;
	if (!vd_map_get(&search->node_numbers, name, &node))
		return;
	for (int way = 0; way < VD_WAY_COUNT; way++) {
		const struct vd_end *end = vd_blame_end(search->blame, node, rail, way);

		cell->best_gbps[way] =
			(struct vd_real){ end->standing != VD_UNTESTED, end->best_gbps };
	}
}

/* That of its NICs, unless nodes call them differently. */
static char *name_of_rail(const struct vd_search *search, size_t rail)
{
	const char *name = NULL;
	bool alike = true;

	for (size_t node = 0; node < search->nodes.count; node++) {
		const char *own = vd_search_nic(search, node, rail);

		name = vd_or(name, own);
		alike &= !own || vd_same(own, name);
	}
	return name && alike ? vd_copy(name) : vd_format("rail %zu", rail);
}

static void fill_from_search(struct vd_rate_grid *grid, const struct vd_search *search,
			     const struct vd_fleet_view *fleet)
{
	grid->source = vd_copy("the search in pairs");
	for (size_t rail = 0; rail < search->blame->rail_count; rail++)
		*vd_push(&grid->rails) = name_of_rail(search, rail);
	/* The view also has the nodes that never answered. */
	vd_for_each(row, &fleet->nodes)
		vd_strings_add(&grid->nodes, row->name);
	vd_strings_sort(&grid->nodes);
	grid->cells = vd_alloc(grid->nodes.count * grid->rails.count, sizeof(*grid->cells));
	for (size_t node = 0; node < grid->nodes.count; node++) {
		for (size_t rail = 0; rail < grid->rails.count; rail++) {
			struct vd_rate_cell *cell = vd_rate_cell(grid, node, rail);

			fill_cell(cell, search, grid->nodes.at[node], rail);
			if (!search->cpu_bound)
				cell->ceiling_gbps = ceiling_of_rail(fleet, rail);
		}
	}
}

static bool has_place(const struct vd_flow_row *row)
{
	return row->from_node && row->from_nic && row->to_node && row->to_nic &&
	       !row->run->load.latency && !row->run->follow_up && !row->management;
}

static bool is_like(const struct vd_flow_row *row, const struct vd_flow_row *model)
{
	return has_place(row) && vd_same(row->step, model->step) &&
	       row->size_bytes == model->size_bytes;
}

static void add_name(struct vd_strings *names, struct vd_map *positions, const char *name,
		     size_t most)
{
	size_t at = names->count;

	if (at == most || vd_map_get(positions, name, &at))
		return;
	vd_map_put(positions, name, at);
	vd_strings_add(names, name);
}

static void sort_names(struct vd_strings *names, struct vd_map *positions)
{
	vd_strings_sort(names);
	for (size_t i = 0; i < names->count; i++)
		vd_map_put(positions, names->at[i], i);
}

static void add_rate(struct vd_rate_cell *cell, enum vd_way way, const struct vd_flow_row *row)
{
	struct vd_real before = vd_rate_gbps(cell);

	cell->present = true;
	if (!row->gbps.known ||
	    (cell->best_gbps[way].known && cell->best_gbps[way].value >= row->gbps.value))
		return;
	cell->best_gbps[way] = row->gbps;
	if ((!before.known || before.value != vd_rate_gbps(cell).value) &&
	    !vd_run_is_cpu_bound(row->run))
		cell->ceiling_gbps = row->ceiling_gbps;
}

static void fill_from_flows(struct vd_rate_grid *grid, const struct vd_rdma_view *view)
{
	const struct vd_flow_rows *lists[] = { &view->flows, &view->failed_flows };
	vd_autoarray struct vd_flow_rows rows = { 0 };
	vd_automap struct vd_map nodes = { 0 };
	vd_automap struct vd_map rails = { 0 };
	const struct vd_flow_row *last = NULL;
	size_t node = 0, rail = 0;

	vd_for_each(row, &view->flows)
		last = has_place(row) ? row : last;
	for (size_t i = 0; last && i < VD_COUNT(lists); i++) {
		vd_for_each(row, lists[i]) {
			if (!is_like(row, last))
				continue;
			*vd_push(&rows) = *row;
			add_name(&grid->nodes, &nodes, row->from_node, VD_MAX_NODES);
			add_name(&grid->nodes, &nodes, row->to_node, VD_MAX_NODES);
			add_name(&grid->rails, &rails, row->from_nic, MOST_RAILS);
			add_name(&grid->rails, &rails, row->to_nic, MOST_RAILS);
		}
	}
	sort_names(&grid->nodes, &nodes);
	sort_names(&grid->rails, &rails);
	grid->source = last && last->step ? vd_format("the step \"%s\"", last->step) :
					    vd_copy("the last run");
	grid->cells = vd_alloc(grid->nodes.count * grid->rails.count, sizeof(*grid->cells));
	vd_for_each(row, &rows) {
		if (vd_map_get(&nodes, row->from_node, &node) &&
		    vd_map_get(&rails, row->from_nic, &rail))
			add_rate(vd_rate_cell(grid, node, rail), VD_SENDING, row);
		if (vd_map_get(&nodes, row->to_node, &node) &&
		    vd_map_get(&rails, row->to_nic, &rail))
			add_rate(vd_rate_cell(grid, node, rail), VD_RECEIVING, row);
	}
}

/* Returns how many cells have a rate. */
static size_t choose_scale(struct vd_rate_grid *grid)
{
	vd_autofree double *rates = vd_alloc(grid->nodes.count, sizeof(*rates));
	size_t all = 0;

	grid->by_ceiling = true;
	for (size_t rail = 0; rail < grid->rails.count; rail++) {
		size_t count = 0;

		for (size_t node = 0; node < grid->nodes.count; node++) {
			const struct vd_rate_cell *cell = vd_rate_cell(grid, node, rail);

			if (!vd_rate_gbps(cell).known)
				continue;
			rates[count++] = vd_rate_gbps(cell).value;
			grid->by_ceiling &= cell->ceiling_gbps.known;
		}
		if (count)
			grid->usual_gbps = fmax(grid->usual_gbps, vd_median(rates, count));
		all += count;
	}
	return all;
}

struct vd_rate_grid *vd_rate_grid_new(const struct vd_result *result)
{
	vd_auto(vd_search) struct vd_search *search = vd_search_last(result->evidence);
	vd_auto(vd_rate_grid) struct vd_rate_grid *grid = vd_new(struct vd_rate_grid);

	if (search && result->views.fleet->search)
		fill_from_search(grid, search, result->views.fleet);
	else
		fill_from_flows(grid, result->views.rdma);
	/* A single flow fills two cells, with one figure. */
	return choose_scale(grid) > 2 ? vd_steal(&grid) : NULL;
}

void vd_rate_grid_free(struct vd_rate_grid *grid)
{
	if (!grid)
		return;
	vd_strings_clear(&grid->nodes);
	vd_strings_clear(&grid->rails);
	free(grid->cells);
	free(grid->source);
	free(grid);
}
