#include "cli/as_rank.h"

#include "base/library.h"
#include "cluster/follower.h"
#include "run/own_orders.h"

static int refuse_second_launcher(struct vd_call *call, const struct vd_ranks_of_job *ranks,
				  struct vd_error *err)
{
	const struct vd_strings words = { call->argv, (size_t)call->argc };

	/* The others end well, or their launcher might kill the first before it has printed. */
	if (ranks->rank != 0)
		return VD_EXIT_CLEAN;
	call->instead = vd_words_quote(&words);
	return vd_fail(
		err, VD_ERR_USAGE,
		"%s started this %zu times, and each would start nodes of its own.\n"
		"Leave out -N and --hosts to use the job's nodes. Or run it once, without %s:",
		ranks->launcher, ranks->count, ranks->launcher);
}

static int meet(struct vd_call *call, struct vd_meeting *meeting, struct vd_error *err)
{
	const struct vd_own_orders orders = { call->argv + 2, call->command->loads };
	const struct vd_agent_guard guard = vd_own_orders_guard(&orders);

	if (vd_meeting_locate(meeting, err))
		return -1;
	if (meeting->ranks.rank)
		return vd_follow(meeting, &guard, err);
	call->nodes.launch.party = vd_party_gather(meeting, &call->progress, err);
	return call->nodes.launch.party ? 0 : -1;
}

bool vd_call_leads(struct vd_call *call, const void *args, int *status, struct vd_error *err)
{
	const struct vd_command *command = call->command;
	const struct vd_launch_args *nodes = &call->nodes;

	if (vd_ranks_around().starter == VD_BY_TORCHRUN)
		vd_library_adopt_parents_python();
	if (!(command->takes & VD_TAKES_LAUNCH) || nodes->alone)
		return true;

	struct vd_meeting meeting = { .ranks = vd_ranks_around(),
				      .command = command->name,
				      .timeout_ms = vd_launch_timeout_ms(&nodes->launch) };
	bool named = vd_launch_is_given(&nodes->launch);

	/* RANK may be left over in a shell, so the nodes that the user names count for more. */
	if (meeting.ranks.count < 2 || (named && meeting.ranks.starter == VD_BY_VARIABLES) ||
	    (!named && command->stays_alone && command->stays_alone(call, args)))
		return true;
	meeting.wait_ms = nodes->join_timeout_s > 0 ? (int)(nodes->join_timeout_s * 1e3) :
						      VD_START_TIMEOUTS * meeting.timeout_ms;
	*status = named ? refuse_second_launcher(call, &meeting.ranks, err) :
			  meet(call, &meeting, err);
	vd_meeting_clear(&meeting);
	/* The job's output holds one result, which is rank 0's. */
	call->json &= meeting.ranks.rank == 0;
	return nodes->launch.party;
}
