#include "reports/job.h"

#include "base/map.h"
#include "base/units.h"

/* Without --verbose. Settings and libraries are still those of all nodes. */
#define MOST_NODES 2
#define MOST_DEVICES 2

static void add_verbs(struct vd_table *table, const struct vd_job_process *process, bool verbose)
{
	vd_autofree char *devices =
		vd_strings_brief(&process->rdma_devices, verbose ? SIZE_MAX : MOST_DEVICES);

	if (!process->has_verbs.known)
		vd_table_cell(table, VD_PLAIN, "-");
	else
		vd_table_cell(table, VD_PLAIN, "%s", *devices ? devices : "none");
}

static void report_ranks(struct vd_term *term, const struct vd_machine *machine)
{
	const struct vd_running_job *job = machine->job;
	vd_autotable struct vd_table table = { .align = "rrlrrrl" };
	vd_autofree char *total =
		job->ranks.known ? vd_format(" of %lld", (long long)job->ranks.value) : NULL;

	vd_term_heading(term, "The job on %s: %zu%s rank%s%s%s, over %s s", machine->name,
			job->processes.count, vd_or(total, ""),
			vd_plural(total ? (size_t)job->ranks.value : job->processes.count),
			job->launcher ? " by " : "", vd_or(job->launcher, ""),
			vd_number_text(job->seconds).text);
	vd_table_header(&table, "Rank", "PID", "CPUs", "CPUs used", "CPU wait", "Throttled",
			"Verbs open");
	vd_for_each(process, &job->processes) {
		double periods = (double)VD_MAX(process->periods.value, 1);

		vd_table_count(&table, VD_PLAIN, process->rank, "");
		vd_table_cell(&table, VD_PLAIN, "%d", process->pid);
		vd_table_cell(&table, VD_PLAIN, "%s",
			      process->ended ? "ended" : vd_or(process->cpus, "-"));
		vd_table_number(&table, process->cpus_used, "");
		vd_table_share(&table, process->cpu_wait_share);
		vd_table_share(&table, (struct vd_real){ process->periods.known,
							 (double)process->throttled_periods.value /
								 periods });
		add_verbs(&table, process, term->verbose);
	}
	vd_term_table(term, 2, &table);
}

static void report_traffic(struct vd_term *term, const struct vd_job_view *view,
			   const struct vd_machine *machine)
{
	const struct vd_running_job *job = machine->job;
	vd_autotable struct vd_table table = { .align = "llrrrrr" };
	bool any = false;

	vd_table_header(&table, "Link", "Kind", "Gb/s out", "Gb/s in", "Of its rate", "Paused",
			"Resends");
	vd_for_each(link, &view->job_links) {
		if (link->machine != machine)
			continue;
		any = true;
		vd_table_cell(&table, VD_PLAIN, "%s", link->name);
		vd_table_cell(&table, VD_PLAIN, "%s", link->is_rail ? "rail" : "TCP");
		vd_table_number(&table, link->tx_gbps, "");
		vd_table_number(&table, link->rx_gbps, "");
		vd_table_share(&table, link->busy_share);
		vd_table_share(&table, link->pause_share);
		vd_table_count(&table, VD_PLAIN, link->resends, "");
	}
	vd_term_blank(term);
	if (any)
		vd_term_table(term, 2, &table);
	else
		vd_term_text(term, 2, VD_PLAIN,
			     "There is no rail, and no interface carried traffic.");
	if (job->tcp_segments.value && job->tcp_resent.known)
		vd_term_text(term, 2, VD_PLAIN, "TCP resent %lld of %lld segments.",
			     (long long)job->tcp_resent.value, (long long)job->tcp_segments.value);
}

/* Lines of text, each with the number of ranks that have it. */
struct census {
	struct vd_strings lines;
	struct vd_ints ranks;
	struct vd_map positions;
};

static void census_clear(struct census *census)
{
	vd_strings_clear(&census->lines);
	free(census->ranks.at);
	vd_map_clear(&census->positions);
}

static void count_line(struct census *census, const char *line)
{
	size_t at = census->lines.count;

	if (!vd_map_get(&census->positions, line, &at)) {
		vd_map_put(&census->positions, line, at);
		vd_strings_add(&census->lines, line);
		vd_push(&census->ranks);
	}
	census->ranks.at[at]++;
}

static void report_census(struct vd_term *term, struct census *census, int64_t ranks,
			  const char *heading, const char *if_none)
{
	vd_term_heading(term, "%s", heading);
	vd_strings_sort(&census->lines);
	vd_for_each(line, &census->lines) {
		size_t at = 0;

		vd_map_get(&census->positions, *line, &at);
		if (census->ranks.at[at] == ranks)
			vd_term_text(term, 2, VD_PLAIN, "%s", *line);
		else
			vd_term_text(term, 2, VD_WARN, "%s (only %lld of %lld ranks)", *line,
				     (long long)census->ranks.at[at], (long long)ranks);
	}
	if (!census->lines.count)
		vd_term_text(term, 2, VD_PLAIN, "%s", if_none);
}

static void report_software(struct vd_term *term, const struct vd_evidence *evidence)
{
	__attribute__((cleanup(census_clear))) struct census settings = { 0 }, libraries = { 0 };
	int64_t ranks = 0;

	vd_for_each(machine, &evidence->machines) {
		for (size_t i = 0; machine->job && i < machine->job->processes.count;
		     i++, ranks++) {
			const struct vd_job_process *process = &machine->job->processes.at[i];

			vd_for_each(setting, &process->settings) {
				vd_autofree char *line = vd_format("%s=%s%s%s", setting->name,
								   vd_or(setting->value, ""),
								   setting->source ? ", from " : "",
								   vd_or(setting->source, ""));

				if (!vd_names_a_place(setting->name))
					count_line(&settings, line);
			}
			vd_for_each(library, &process->libraries)
				count_line(&libraries, *library);
		}
	}
	report_census(term, &settings, ranks, "The ranks' NCCL settings",
		      "None in nccl.conf, or in the environment that they started with.");
	report_census(term, &libraries, ranks, "Libraries and plugins",
		      "None of NCCL, MPI, PyTorch or the verbs is loaded.");
}

static void report_ras(struct vd_term *term, const struct vd_evidence *evidence,
		       const struct vd_job_ras *ras)
{
	const struct vd_nccl_event *failure = NULL;
	const char *version = NULL;

	vd_for_each(job, &evidence->nccl_jobs) {
		version = vd_or(version, job->version);
		failure = failure ? failure : vd_nccl_failure(job);
	}
	vd_term_heading(term, "NCCL's RAS");
	if (ras->reports)
		vd_term_text(term, 2, VD_PLAIN, "NCCL %s reported %s. %s %s", vd_or(version, "?"),
			     ras->reports > 1 ? "twice" : "once",
			     failure ? "A rank has failed." : "No rank has failed.",
			     ras->counts_differ ? "The ranks' counts of collectives differ." :
						  "No rank stays behind the others.");
	if (ras->error)
		vd_term_text(term, 2, VD_PLAIN, "No %sreport: %s.", ras->reports ? "second " : "",
			     ras->error);
}

void vd_report_job(struct vd_term *term, const struct vd_result *result)
{
	const struct vd_evidence *evidence = result->evidence;
	size_t nodes = 0;

	vd_for_each(machine, &evidence->machines) {
		if (!machine->job || (++nodes > MOST_NODES && !term->verbose))
			continue;
		report_ranks(term, machine);
		report_traffic(term, result->views.job, machine);
	}
	if (!nodes)
		return;
	if (nodes > MOST_NODES && !term->verbose)
		vd_term_text(term, 2, VD_DIM, "--verbose shows all %zu nodes.", nodes);
	report_software(term, evidence);
	vd_for_each(machine, &evidence->machines) {
		if (machine->job && machine->job->ras)
			report_ras(term, evidence, machine->job->ras);
	}
}
