#include "diag/views/traces.h"

#include "base/map.h"
#include "base/stats.h"
#include "nccl/collective.h"

#include <math.h>

/* The wait that a rank is held against: one rank that is early does not make all others late. */
#define USUAL_WAIT_QUANTILE 0.75
/* Sends and receives that take less of the time than this hide no late rank worth finding. */
#define MOST_UNCOMPARED_SHARE 0.1
#define SAME_STEPS "record the same steps on every rank of one run"

static const struct vd_field rank_fields[] = {
	VD_FIELD(struct vd_traced_rank, file),
	VD_FIELD(struct vd_traced_rank, rank),
	VD_FIELD(struct vd_traced_rank, calls),
	VD_FIELD(struct vd_traced_rank, seconds),
	VD_FIELD(struct vd_traced_rank, collective_share),
	VD_FIELD(struct vd_traced_rank, wait_share),
	VD_FIELD(struct vd_traced_rank, transfer_share),
	VD_FIELD(struct vd_traced_rank, compute_share),
	{ 0 },
};
static const struct vd_type rank_type = VD_TYPE(struct vd_traced_rank, rank_fields);

static const struct vd_field rate_fields[] = {
	VD_ENUM(struct vd_traced_rate, operation, vd_traced_op_names),
	VD_FIELD(struct vd_traced_rate, ranks),
	VD_FIELD(struct vd_traced_rate, size_bytes),
	VD_FIELD(struct vd_traced_rate, transfer_ms),
	VD_FIELD(struct vd_traced_rate, busbw_gbytes_s),
	VD_FIELD(struct vd_traced_rate, spread_gbytes_s),
	{ 0 },
};
static const struct vd_type rate_type = VD_TYPE(struct vd_traced_rate, rate_fields);

static void clear_unsaved(void *object)
{
	struct vd_traces_view *view = object;

	free(view->lags.at);
	free(view->gap);
}

static const struct vd_field view_fields[] = {
	VD_LIST(struct vd_traces_view, traced_ranks, rank_type),
	VD_LIST(struct vd_traces_view, traced_rates, rate_type),
	{ 0 },
};
const struct vd_type vd_traces_view_type =
	VD_TYPE(struct vd_traces_view, view_fields, .clear_rest = clear_unsaved);

/* What one trace's calls add up to. */
struct account {
	const struct vd_torch_trace *trace;
	size_t cycle; /* a profiler on a schedule writes several traces for each rank */
	size_t calls;
	double total_us, matched_us, wait_us, transfer_us;
	bool matched;
};

struct accounts VD_ARRAY_OF(struct account);

struct member {
	struct account *account;
	const struct vd_trace_series *series[VD_TRACED_SEND_RECEIVE + 1];
	long shift; /* of the series that is being compared */
	double wait_us, longest_us;
};

/* The ranks of one process group that have a trace of one cycle. */
struct group {
	unsigned ranks;
	bool compared;
	VD_ARRAY(struct member) members;
};

struct groups VD_ARRAY_OF(struct group);

static VD_PRINTF(2, 3) void note_gap(struct vd_traces_view *view, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!view->gap)
		view->gap = vd_format_list(format, arguments);
	va_end(arguments);
}

static int by_rank_and_time(const void *left, const void *right)
{
	const struct vd_torch_trace *a = ((const struct account *)left)->trace;
	const struct vd_torch_trace *b = ((const struct account *)right)->trace;

	if (a->ranks != b->ranks)
		return a->ranks < b->ranks ? -1 : 1;
	if (a->rank.value != b->rank.value)
		return a->rank.value < b->rank.value ? -1 : 1;
	if (a->start_unix_s != b->start_unix_s)
		return a->start_unix_s < b->start_unix_s ? -1 : 1;
	return (a > b) - (a < b);
}

static void open_accounts(struct accounts *accounts, const struct vd_evidence *evidence)
{
	size_t kept = 0;

	vd_for_each(trace, &evidence->traces)
		vd_push(accounts)->trace = trace;
	vd_sort(accounts, by_rank_and_time);
	vd_for_each(account, accounts) {
		const struct vd_torch_trace *trace = account->trace;
		const struct vd_torch_trace *last = kept ? accounts->at[kept - 1].trace : NULL;
		bool same_rank = last && last->rank.known && trace->rank.known &&
				 last->ranks == trace->ranks &&
				 last->rank.value == trace->rank.value;

		/* The same trace again, such as a copy beside its compressed file. */
		if (same_rank && last->start_unix_s == trace->start_unix_s)
			continue;
		account->cycle = same_rank ? accounts->at[kept - 1].cycle + 1 : 0;
		vd_for_each(series, &trace->series) {
			account->calls += vd_trace_calls(series);
			for (size_t i = 0; i < vd_trace_calls(series); i++)
				account->total_us += (double)series->durations_us.at[i];
		}
		accounts->at[kept++] = *account;
	}
	accounts->count = kept;
}

static bool can_be_compared(struct vd_traces_view *view, const struct account *account)
{
	const struct vd_torch_trace *trace = account->trace;
	const char *file = vd_or(trace->file, "a trace");

	if (trace->launches_only)
		note_gap(view,
			 "%s shows when collectives were launched, and not their kernels; profile "
			 "with ProfilerActivity.CUDA too",
			 file);
	else if (!account->calls)
		note_gap(view,
			 "%s holds no collective; profile steps in which the ranks communicate",
			 file);
	else if (!trace->rank.known)
		note_gap(view,
			 "%s does not name its rank; put it in the file's name, as in rank0.json",
			 file);
	return account->calls && trace->rank.known;
}

static void join_groups(struct groups *groups, struct vd_map *positions, struct account *account)
{
	const struct vd_torch_trace *trace = account->trace;

	for (size_t i = 0; i < VD_MIN(trace->series.count, VD_TRACE_MOST_SERIES); i++) {
		const struct vd_trace_series *series = &trace->series.at[i];
		vd_autofree char *key = vd_format(
			"%u %zu %u %lld %s", trace->ranks, account->cycle, series->ranks,
			(long long)series->first_rank.value, vd_or(series->process_group, ""));
		size_t at = groups->count;

		if (!vd_trace_calls(series) || series->ranks == 1)
			continue;
		if (!vd_map_get(positions, key, &at)) {
			vd_map_put(positions, key, at);
			vd_push(groups)->ranks = series->ranks;
		}

		struct group *group = &groups->at[at];
		size_t count = group->members.count;

		if (!count || group->members.at[count - 1].account != account)
			vd_push(&group->members)->account = account;
		group->members.at[group->members.count - 1].series[series->operation] = series;
	}
}

static double duration_us(const struct member *member, enum vd_traced_op operation, long call)
{
	return (double)member->series[operation]->durations_us.at[call + member->shift];
}

/* The time that a rank spent outside collectives, from the start of its trace to this call. */
static double own_time_us(const struct member *member, enum vd_traced_op operation, long call)
{
	double start_us = (double)member->series[operation]->starts_us.at[call + member->shift];
	double own_us = start_us;

	vd_for_each(series, &member->account->trace->series) {
		for (size_t i = 0;
		     i < vd_trace_calls(series) && (double)series->starts_us.at[i] < start_us; i++)
			own_us -= fmin((double)series->durations_us.at[i],
				       start_us - (double)series->starts_us.at[i]);
	}
	return fmax(own_us, 0);
}

/*
 * Gives the time of the transfer. Profilers can start seconds apart, and the ranks wait for that in
 * their first call. So there a wait counts only as far as the last rank's trace shows it at work.
 */
static double compare_call(struct group *group, enum vd_traced_op operation, long call, bool first)
{
	const struct member *last = group->members.at;
	vd_autofree double *waits_us = vd_alloc(group->members.count, sizeof(*waits_us));
	double longest_us = 0;

	vd_for_each(member, &group->members) {
		if (duration_us(member, operation, call) < duration_us(last, operation, call))
			last = member;
	}

	double transfer_us = duration_us(last, operation, call);
	double at_work_us = first ? own_time_us(last, operation, call) : 0;

	vd_for_each(member, &group->members) {
		double *wait_us = &waits_us[member - group->members.at];

		*wait_us = duration_us(member, operation, call) - transfer_us;
		if (first)
			*wait_us = fmin(*wait_us,
					fmax(at_work_us - own_time_us(member, operation, call), 0));
		longest_us = fmax(longest_us, *wait_us);
	}
	vd_for_each(member, &group->members) {
		double wait_us = waits_us[member - group->members.at];

		member->wait_us += wait_us;
		member->longest_us = fmax(member->longest_us, longest_us - wait_us);
		member->account->matched = true;
		member->account->matched_us += duration_us(member, operation, call);
		member->account->wait_us += wait_us;
		member->account->transfer_us += transfer_us;
	}
	return transfer_us;
}

static void add_rate(struct vd_traces_view *view, const struct vd_trace_series *series,
		     uint64_t size_bytes, const struct vd_reals *times_us)
{
	static const enum vd_collective collectives[] = {
		[VD_TRACED_ALL_REDUCE] = VD_ALL_REDUCE,
		[VD_TRACED_ALL_GATHER] = VD_ALL_GATHER,
		[VD_TRACED_REDUCE_SCATTER] = VD_REDUCE_SCATTER,
		[VD_TRACED_ALL_TO_ALL] = VD_ALL_TO_ALL,
	};
	static const double quantiles[] = { 0.25, 0.5, 0.75 };
	double rates[VD_COUNT(quantiles)];

	if (!series->operation || series->operation >= VD_COUNT(collectives) || !times_us->count)
		return;
	for (size_t i = 0; i < VD_COUNT(quantiles); i++)
		rates[i] = vd_collective_busbw_gbytes_s(
			collectives[series->operation], size_bytes, series->ranks,
			vd_quantile(times_us->at, times_us->count, quantiles[i]));

	struct vd_traced_rate rate = { .operation = series->operation,
				       .ranks = series->ranks,
				       .size_bytes = size_bytes,
				       .transfer_ms =
					       vd_median(times_us->at, times_us->count) / 1000,
				       .busbw_gbytes_s = rates[1],
				       .spread_gbytes_s = rates[0] - rates[2] };

	vd_for_each(row, &view->traced_rates) {
		if (row->operation != rate.operation || row->ranks != rate.ranks)
			continue;
		if (size_bytes > row->size_bytes ||
		    (size_bytes == row->size_bytes && rate.busbw_gbytes_s < row->busbw_gbytes_s))
			*row = rate;
		return;
	}
	*vd_push(&view->traced_rates) = rate;
}

/* Finds the calls of the first member that all the others show too. */
static bool line_up(struct group *group, enum vd_traced_op operation, long *first, long *end)
{
	const struct vd_trace_series *model = group->members.at->series[operation];

	*first = 0;
	*end = VD_TRACE_MOST_CALLS;
	vd_for_each(member, &group->members) {
		const struct vd_trace_series *own = member->series[operation];

		if (!model || !own || !vd_traces_align(model, own, &member->shift))
			return false;
		*first = VD_MAX(*first, -member->shift);
		*end = VD_MIN(*end, (long)vd_trace_calls(own) - member->shift);
	}
	return *first < *end;
}

static void compare_series(struct vd_traces_view *view, struct group *group,
			   enum vd_traced_op operation)
{
	const struct vd_trace_series *model = group->members.at->series[operation];
	vd_autoarray struct vd_reals times_us = { 0 };
	int64_t largest_bytes = 0;
	long first, end;

	if (!line_up(group, operation, &first, &end))
		return;
	group->compared |= operation && operation < VD_TRACED_ROOTED;
	for (long call = first; call < end; call++) {
		double transfer_us = compare_call(group, operation, call, call == first);
		int64_t size_bytes = model->sizes_bytes.at[call];

		if (size_bytes > largest_bytes)
			times_us.count = 0;
		largest_bytes = VD_MAX(largest_bytes, size_bytes);
		if (size_bytes == largest_bytes && size_bytes && transfer_us > 0)
			*vd_push(&times_us) = transfer_us;
	}
	/* A wait for a rank that has no trace would pass for a slow transfer. */
	if (group->ranks && group->members.count >= group->ranks)
		add_rate(view, model, (uint64_t)largest_bytes, &times_us);
}

static int by_wait(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	if (a->wait_us != b->wait_us)
		return a->wait_us < b->wait_us ? -1 : 1;
	return (a->account > b->account) - (a->account < b->account);
}

/* A call that no other trace shows may have been all wait. */
static double waited_elsewhere_us(const struct member *member)
{
	const struct account *account = member->account;

	return account->total_us - account->matched_us + account->wait_us - member->wait_us;
}

static void add_lags(struct vd_traces_view *view, struct group *group)
{
	size_t usual = (size_t)(USUAL_WAIT_QUANTILE * (double)group->members.count);

	vd_sort(&group->members, by_wait);

	const struct member *other = &group->members.at[usual];

	for (const struct member *member = group->members.at; member < other; member++)
		*vd_push(&view->lags) = (struct vd_trace_lag){
			.trace = member->account->trace,
			.other = other->account->trace,
			.span_us = fmin(member->account->trace->span_us,
					other->account->trace->span_us),
			.wait_us = member->wait_us,
			.others_wait_us = other->wait_us,
			.longest_us = member->longest_us,
			.held_up_us = waited_elsewhere_us(member) - waited_elsewhere_us(other),
			.groups_mixed = !group->ranks || group->members.count > group->ranks,
		};
}

static void note_missing_ranks(struct vd_traces_view *view, const struct accounts *accounts)
{
	vd_autofree size_t *counts = vd_alloc(accounts->count + 1, sizeof(*counts));

	for (size_t first = 0, end = 0; first < accounts->count; first = end) {
		unsigned ranks = accounts->at[first].trace->ranks;

		while (end < accounts->count && accounts->at[end].trace->ranks == ranks)
			counts[accounts->at[end++].cycle]++;
		for (size_t *count = counts; *count; *count++ = 0) {
			if (*count < ranks)
				note_gap(view,
					 "only %zu of %u ranks %s a trace, and a wait for the "
					 "others looks like a slow transfer; give every rank's "
					 "trace of the same steps",
					 *count, ranks, *count == 1 ? "has" : "have");
			else if (*count == 1)
				note_gap(view, "one trace cannot tell a wait from a transfer; "
					       "give every rank's trace of the same steps");
		}
	}
}

static double share_of(const struct vd_torch_trace *trace, double time_us)
{
	return trace->span_us > 0 ? fmax(fmin(time_us / trace->span_us, 1), 0) : 0;
}

static void add_rank(struct vd_traces_view *view, const struct account *account)
{
	const struct vd_torch_trace *trace = account->trace;
	double uncompared = share_of(trace, account->total_us - account->matched_us);
	bool sends = false;

	*vd_push(&view->traced_ranks) = (struct vd_traced_rank){
		.file = vd_copy(trace->file),
		.rank = trace->rank,
		.calls = (unsigned)account->calls,
		.seconds = trace->span_us / 1e6,
		.collective_share = share_of(trace, account->total_us),
		.wait_share = { account->matched, share_of(trace, account->wait_us) },
		.transfer_share = { account->matched, share_of(trace, account->transfer_us) },
		.compute_share = trace->compute_share,
	};
	vd_for_each(series, &trace->series)
		sends |= series->operation == VD_TRACED_SEND_RECEIVE;
	if (account->matched && uncompared <= MOST_UNCOMPARED_SHARE)
		return;
	if (sends)
		note_gap(view, "sends and receives are not matched between ranks; look at them in "
			       "a trace viewer");
	else
		note_gap(view, "the collectives in %s do not line up with the others'; " SAME_STEPS,
			 vd_or(trace->file, "a trace"));
}

struct vd_traces_view *vd_traces_view_new(const struct vd_evidence *evidence)
{
	struct vd_traces_view *view = vd_new(struct vd_traces_view);
	vd_autoarray struct accounts accounts = { 0 };
	vd_autoarray struct groups groups = { 0 };
	vd_automap struct vd_map positions = { 0 };

	open_accounts(&accounts, evidence);
	vd_for_each(account, &accounts) {
		if (can_be_compared(view, account))
			join_groups(&groups, &positions, account);
	}
	note_missing_ranks(view, &accounts);
	vd_for_each(group, &groups) {
		for (enum vd_traced_op operation = VD_TRACED_UNKNOWN;
		     group->members.count > 1 && operation < VD_TRACED_SEND_RECEIVE; operation++)
			compare_series(view, group, operation);
	}
	vd_for_each(group, &groups) {
		if (group->compared)
			add_lags(view, group);
		view->compared |= group->compared;
		free(group->members.at);
	}
	vd_for_each(account, &accounts)
		add_rank(view, account);
	if (accounts.count && !view->compared)
		note_gap(view, "the traces share no collective in which every rank must wait; "
			       "profile steps with an all-reduce or a barrier");
	return view;
}
