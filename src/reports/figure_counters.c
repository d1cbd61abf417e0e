/* A NIC's counters over time: its traffic, and below that each sign of trouble that moved. */
#include "reports/figures.h"

#include "base/units.h"
#include "reports/figure.h"

#include <math.h>

#define MOST_NICS 4
#define MOST_NICS_VERBOSE 64
/* About two pixels each. A longer series is drawn in longer intervals. */
#define MOST_INTERVALS 300
#define PLOT_FROM 240.0
#define PLOT_TO 850.0
#define HEAD 26.0
#define TRAFFIC_HEIGHT 90.0
#define TROUBLE_HEIGHT 40.0
#define GAP 16.0

enum scale {
	GBPS,
	PER_SECOND,
	TIME_SHARE,
	GAUGE
};

struct signal {
	const char *title;
	size_t offset; /* in struct vd_totals */
	enum scale scale;
};

#define TOTAL(name) offsetof(struct vd_totals, name)

static const struct signal sent = { "sent", TOTAL(tx_bytes), GBPS };
static const struct signal received = { "received", TOTAL(rx_bytes), GBPS };
static const struct signal troubles[] = {
	{ "Pausing the network", TOTAL(tx_pause_us), TIME_SHARE },
	{ "Paused by the network", TOTAL(rx_pause_us), TIME_SHARE },
	{ "Pause frames sent", TOTAL(tx_pause_frames), PER_SECOND },
	{ "Pause frames received", TOTAL(rx_pause_frames), PER_SECOND },
	{ "Ticks without credit", TOTAL(xmit_wait_ticks), PER_SECOND },
	{ "Stalled on PCIe", TOTAL(pci_stall_percent), GAUGE },
	{ "PCIe buffer overflows", TOTAL(pci_overflows), PER_SECOND },
	{ "PCIe signal errors", TOTAL(pci_signal_errors), PER_SECOND },
	{ "CNPs sent", TOTAL(cnp_sent), PER_SECOND },
	{ "CNPs handled", TOTAL(cnp_handled), PER_SECOND },
	{ "Resends", TOTAL(resends), PER_SECOND },
	{ "Packets out of order", TOTAL(out_of_order), PER_SECOND },
	{ "Discards", TOTAL(discards), PER_SECOND },
	{ "Link errors", TOTAL(link_errors), PER_SECOND },
	{ "Link downs", TOTAL(link_downs), PER_SECOND },
};
static const char *const units[] = { [GBPS] = "Gb/s",
				     [PER_SECOND] = "per second",
				     [TIME_SHARE] = "% of the time",
				     [GAUGE] = "% of the time" };

/* Steps are laid end to end, without the time between them. */
struct interval {
	const char *step;
	double start_s, seconds;
	struct vd_totals totals;
};

struct intervals VD_ARRAY_OF(struct interval);

struct candidate {
	const struct vd_machine *machine;
	const char *nic;
	size_t samples;
	bool blamed; /* an error or a warning names it */
	unsigned trouble_bits;
	double size_bytes;
	size_t order;
};

struct candidates VD_ARRAY_OF(struct candidate);

static struct vd_int total_of(const struct vd_totals *totals, const struct signal *signal)
{
	return *(const struct vd_int *)((const char *)totals + signal->offset);
}

/* NaN where the counter is absent or was reset. */
static double value_of(const struct interval *interval, const struct signal *signal)
{
	struct vd_int total = total_of(&interval->totals, signal);
	double amount = total.known ? (double)total.value : NAN;

	if (signal->scale == GBPS)
		return vd_gbps_of(amount, interval->seconds);
	if (signal->scale == TIME_SHARE)
		return 100 * amount / 1e6 / interval->seconds;
	return signal->scale == GAUGE ? amount : amount / interval->seconds;
}

static double peak_of(const struct intervals *intervals, const struct signal *signal)
{
	double peak = 0;

	vd_for_each(interval, intervals)
		peak = fmax(peak, value_of(interval, signal));
	return peak;
}

static struct vd_totals totals_between(const struct vd_series *series,
				       const struct vd_nic_counters *nic, size_t first, size_t last)
{
	vd_auto(vd_growth) struct vd_growth *growth = vd_new(struct vd_growth);

	vd_series_growth(series, nic, first, last, growth);
	return growth->totals;
}

static void add_intervals(struct intervals *intervals, const struct vd_series *series,
			  const struct vd_nic_counters *nic, size_t stride)
{
	for (size_t first = 0; first + 1 < series->times_s.count; first += stride) {
		size_t last = VD_MIN(first + stride, series->times_s.count - 1);
		struct interval next = {
			.step = series->step,
			.seconds = series->times_s.at[last] - series->times_s.at[first],
			.totals = totals_between(series, nic, first, last),
		};

		if (intervals->count)
			next.start_s = intervals->at[intervals->count - 1].start_s +
				       intervals->at[intervals->count - 1].seconds;
		if (next.seconds > 0)
			*vd_push(intervals) = next;
	}
}

struct chart {
	FILE *out;
	const struct intervals *intervals;
	struct vd_axis time;
	double top; /* of the next panel */
};

/* Level over each interval, since a counter tells only the mean between two readings. */
static void draw_curve(const struct chart *chart, const struct vd_axis *axis,
		       const struct signal *signal, const char *classes)
{
	bool joined = false;

	fprintf(chart->out, "<path class=\"%s\" d=\"", classes);
	vd_for_each(interval, chart->intervals) {
		double value = value_of(interval, signal);

		if (!isnan(value))
			fprintf(chart->out, "%c%.1f %.1fH%.1f", joined ? 'L' : 'M',
				vd_axis_at(&chart->time, interval->start_s),
				vd_axis_at(axis, value),
				vd_axis_at(&chart->time, interval->start_s + interval->seconds));
		joined = !isnan(value);
	}
	fputs("\"/>\n", chart->out);
}

static struct vd_axis draw_panel(struct chart *chart, const char *title, const char *unit,
				 double peak, double height)
{
	double top = chart->top, bottom = top + height;
	struct vd_axis axis = vd_axis_new(0, peak, 4, bottom, top);

	vd_svg_text(chart->out, "", 0, top + 4, PLOT_FROM - 70, "%s", title);
	vd_svg_text(chart->out, "dim", 0, top + 19, PLOT_FROM - 70, "%s", unit);
	vd_svg_text(chart->out, "dim end", PLOT_FROM - 6, top, 62, "%g", axis.high);
	vd_svg_text(chart->out, "dim end", PLOT_FROM - 6, bottom, 62, "0");
	vd_svg_line(chart->out, "grid", PLOT_FROM, top, PLOT_TO, top);
	vd_svg_line(chart->out, "edge", PLOT_FROM, bottom, PLOT_TO, bottom);
	chart->top = bottom + GAP;
	return axis;
}

static void draw_traffic(struct chart *chart)
{
	const struct signal *ways[] = { &sent, &received };
	const char *const classes[] = { "curve", "dashed" };
	double peak = fmax(peak_of(chart->intervals, &sent), peak_of(chart->intervals, &received));
	struct vd_axis axis = draw_panel(chart, "Traffic", units[GBPS], peak, TRAFFIC_HEIGHT);

	for (size_t i = 0; i < VD_COUNT(ways); i++) {
		double y = axis.to + 44 + 16 * (double)i;

		vd_svg_line(chart->out, classes[i], 0, y, 24, y);
		vd_svg_text(chart->out, "dim", 32, y, 100, "%s", ways[i]->title);
		draw_curve(chart, &axis, ways[i], classes[i]);
	}
}

static void draw_steps(const struct chart *chart, double bottom)
{
	const struct interval *first = chart->intervals->at;
	const struct interval *end = first + chart->intervals->count;

	vd_for_each(interval, chart->intervals) {
		if (interval + 1 < end && vd_same(interval[1].step, first->step))
			continue;

		double left = vd_axis_at(&chart->time, first->start_s);
		double width =
			vd_axis_at(&chart->time, interval->start_s + interval->seconds) - left;

		if (first == chart->intervals->at && interval + 1 == end)
			return;
		vd_svg_line(chart->out, "edge dashed", left, HEAD - 4, left, bottom);
		if (width > 4 * VD_FIGURE_CHARACTER)
			vd_svg_text(chart->out, "dim", left + 3, HEAD + 4, width - 5, "%s",
				    vd_or(first->step, ""));
		first = interval + 1;
	}
}

static void draw_chart(FILE *out, const char *name, const struct intervals *intervals)
{
	const struct interval *last = &intervals->at[intervals->count - 1];
	struct chart chart = {
		out, intervals,
		vd_axis_new(0, last->start_s + last->seconds, 10, PLOT_FROM, PLOT_TO), HEAD + GAP
	};
	vd_autofree char *description = vd_format("Counters of %s over time", name);
	double bottom = chart.top + TRAFFIC_HEIGHT;

	for (size_t i = 0; i < VD_COUNT(troubles); i++)
		bottom += peak_of(intervals, &troubles[i]) > 0 ? GAP + TROUBLE_HEIGHT : 0;
	vd_svg_open(out, bottom + 38, description);
	vd_svg_text(out, "bold", 0, 12, VD_FIGURE_WIDTH, "%s", name);
	vd_axis_draw(out, &chart.time, chart.top, bottom, "seconds");
	draw_steps(&chart, bottom);
	draw_traffic(&chart);
	for (const struct signal *s = troubles; s < troubles + VD_COUNT(troubles); s++) {
		double peak = peak_of(intervals, s);

		if (peak <= 0)
			continue;

		struct vd_axis axis =
			draw_panel(&chart, s->title, units[s->scale], peak, TROUBLE_HEIGHT);

		draw_curve(&chart, &axis, s, "warn thick");
	}
	vd_svg_close(out);
}

static void draw_nic(FILE *out, const struct candidate *chosen)
{
	const struct vd_machine *m = chosen->machine;
	vd_autoarray struct intervals intervals = { 0 };
	vd_autofree char *name = m->unnamed && !m->side ? vd_copy(chosen->nic) :
							  vd_format("%s %s", m->name, chosen->nic);

	vd_for_each(series, &m->counters->series) {
		vd_for_each(nic, &series->nics) {
			if (vd_same(nic->name, chosen->nic))
				add_intervals(&intervals, series, nic,
					      1 + chosen->samples / MOST_INTERVALS);
		}
	}
	if (intervals.count)
		draw_chart(out, name, &intervals);
}

static void weigh(struct candidate *candidate, const struct vd_series *series,
		  const struct vd_nic_counters *nic)
{
	struct vd_totals totals = totals_between(series, nic, 0, series->times_s.count - 1);

	candidate->samples += series->times_s.count - 1;
	candidate->size_bytes += (double)totals.tx_bytes.value + (double)totals.rx_bytes.value;
	for (size_t i = 0; i < VD_COUNT(troubles); i++)
		candidate->trouble_bits |= (unsigned)(total_of(&totals, &troubles[i]).value > 0)
					   << i;
}

static void add_candidates(struct candidates *candidates, const struct vd_machine *m)
{
	vd_automap struct vd_map positions = { 0 };

	vd_for_each(series, &m->counters->series) {
		vd_for_each(nic, &series->nics) {
			size_t at = candidates->count;

			if (series->times_s.count < 2 || !nic->name)
				continue;
			if (!vd_map_get(&positions, nic->name, &at)) {
				vd_map_put(&positions, nic->name, at);
				*vd_push(candidates) =
					(struct candidate){ m, nic->name, .order = at };
			}
			weigh(&candidates->at[at], series, nic);
		}
	}
}

static bool is_blamed(const struct vd_result *result, const struct candidate *candidate)
{
	vd_for_each(finding, &result->findings) {
		if (finding->severity != VD_NOTE &&
		    (vd_strings_has(&finding->nics, candidate->nic) ||
		     vd_strings_has(&finding->subjects, candidate->nic)) &&
		    vd_strings_has(&finding->nodes, candidate->machine->name))
			return true;
	}
	return false;
}

/* One interval has no course to show, and neither has a NIC on which nothing moved. */
static int interest_in(const struct candidate *candidate)
{
	if (candidate->samples < 2 || (!candidate->trouble_bits && candidate->size_bytes <= 0))
		return 0;
	return 1 + __builtin_popcount(candidate->trouble_bits) +
	       (candidate->blamed ? (int)VD_COUNT(troubles) + 1 : 0);
}

static int by_interest(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	if (interest_in(a) != interest_in(b))
		return interest_in(b) - interest_in(a);
	return a->order < b->order ? -1 : 1;
}

void vd_figure_counters(struct vd_term *term, const struct vd_result *result)
{
	vd_autoarray struct candidates candidates = { 0 };
	size_t active = 0;

	vd_for_each(m, &result->evidence->machines) {
		if (m->counters)
			add_candidates(&candidates, m);
	}
	vd_for_each(candidate, &candidates)
		candidate->blamed = is_blamed(result, candidate);
	vd_sort(&candidates, by_interest);
	vd_for_each(candidate, &candidates)
		active += interest_in(candidate) > 0;
	if (!active)
		return;

	size_t shown = VD_MIN(active, term->verbose ? MOST_NICS_VERBOSE : MOST_NICS);
	vd_autofree char *rest = vd_format(
		" These are %zu of %zu active NICs, the most troubled first.", shown, active);

	vd_term_heading(term, "Counters over time");
	vd_figure_open(term, "counters");
	for (size_t i = 0; i < shown; i++)
		draw_nic(term->out, &candidates.at[i]);
	vd_figure_close(term->out,
			"A counter of trouble has a panel only if it moved. A gap is a reset, or a "
			"counter that was not read.%s",
			shown < active ? rest : "");
}
