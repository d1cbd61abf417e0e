#include "cluster/agent.h"

#include "base/clock.h"
#include "cluster/ship.h"
#include "cluster/ward.h"
#include "version.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The leader may be busy between its waits, so it gets more time than it gives. */
#define PATIENCE_TIMEOUTS 3
#define LEAVING_GRACE_MS 2000

enum {
	POLL_INPUT,
	POLL_OUTPUT,
	POLL_SIGNALS,
	POLL_WARDS
};

struct agent {
	struct vd_uplink uplink;
	struct vd_inbox inbox;
	struct vd_wire_receiver to_me, to_all;
	bool heard_broadcast;
	json_t *env; /* the leader's settings, for every worker */
	json_t *kept_request;
	VD_ARRAY(struct vd_ward *) wards;
	int signal_fd;
	int64_t patience_ms, heard_ms;
	bool patient, leaving;
	const char *complaint;
};

static void leave(struct agent *agent, const char *complaint)
{
	if (agent->leaving)
		return;
	agent->leaving = true;
	agent->complaint = complaint;
	vd_for_each(ward, &agent->wards)
		vd_ward_kill(*ward, LEAVING_GRACE_MS);
}

static struct vd_ward *find_ward(const struct agent *agent, const json_t *message)
{
	vd_for_each(ward, &agent->wards) {
		if ((*ward)->id == vd_wire_number(message, "worker"))
			return *ward;
	}
	return NULL;
}

static void start_ward(struct agent *agent, json_t *message)
{
	vd_autojson *env = json_object();

	json_object_update(env, agent->env);
	json_object_update(env, json_object_get(message, "env"));

	struct vd_ward *ward = vd_ward_new(vd_wire_number(message, "worker"), env, &agent->uplink);

	if (ward)
		*vd_push(&agent->wards) = ward;
}

static void keep(json_t **slot, json_t *value)
{
	json_decref(*slot);
	*slot = json_incref(value);
}

/* A message for a worker that has just died is dropped: the news of that is on its way. */
static void obey(struct agent *agent, json_t *message)
{
	const char *op = vd_wire_text(message, "op");
	struct vd_ward *ward = find_ward(agent, message);
	json_t *request = json_object_get(message, "request");

	if (vd_same(op, "ping"))
		vd_wire_send(&agent->uplink.sender, json_pack("{ss}", "op", "pong"),
			     &agent->uplink.outbox);
	else if (vd_same(op, "settings"))
		keep(&agent->env, json_object_get(message, "env"));
	else if (vd_same(op, "keep"))
		keep(&agent->kept_request, request);
	else if (vd_same(op, "start"))
		start_ward(agent, message);
	else if (vd_same(op, "call") && ward)
		vd_ward_call(ward, vd_wire_text(message, "verb"),
			     request ? request : agent->kept_request,
			     vd_wire_number(message, "timeout_ms"));
	else if (vd_same(op, "stop") && ward)
		vd_ward_kill(ward, VD_WARD_GRACE_MS);
	else if (vd_same(op, "leave"))
		leave(agent, NULL);
}

static void on_line(void *context, const char *line, size_t length)
{
	struct agent *agent = context;
	struct vd_wire_receiver *receiver = &agent->to_me;
	struct vd_wire_line piece;
	vd_autojson *message = NULL;

	/* A damaged line may be another node's. If it was this one's, the next number shows it. */
	if (agent->leaving || vd_wire_parse(line, length, VD_WIRE_DOWN, &piece) != VD_WIRE_PIECE)
		return;
	if (piece.node == VD_WIRE_ALL_NODES) {
		receiver = &agent->to_all;
		/* The script that started this agent may have swallowed the first pings. */
		if (!agent->heard_broadcast)
			receiver->next_number = piece.number;
		agent->heard_broadcast = true;
	} else if (piece.node != agent->uplink.sender.node) {
		return;
	}

	const char *fault = vd_wire_receive(receiver, &piece, &message);

	if (fault)
		leave(agent, fault);
	else if (message)
		obey(agent, message);
}

static void read_input(struct agent *agent)
{
	enum vd_read_result result = vd_inbox_read(&agent->inbox, STDIN_FILENO, on_line, agent);

	if (result == VD_READ_SOME)
		agent->heard_ms = vd_now_ms();
	if (result == VD_READ_END)
		leave(agent, NULL);
}

static void read_signals(struct agent *agent)
{
	struct signalfd_siginfo info;

	while (read(agent->signal_fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo != SIGCHLD)
			leave(agent, "stopped by a signal");
	}
}

static int time_to_next_deadline(const struct agent *agent)
{
	int64_t now_ms = vd_now_ms();
	int64_t next_ms = (agent->leaving ? now_ms : agent->heard_ms) + agent->patience_ms;

	vd_for_each(ward, &agent->wards) {
		if ((*ward)->deadline_ms)
			next_ms = VD_MIN(next_ms, (*ward)->deadline_ms);
	}
	return (int)VD_MAX(next_ms - now_ms, 0);
}

static void wait_and_move(struct agent *agent)
{
	size_t ward_count = agent->wards.count;
	vd_autofree struct pollfd *fds = vd_alloc(POLL_WARDS + 2 * ward_count, sizeof(*fds));
	struct pollfd *ward_fds = fds + POLL_WARDS;

	fds[POLL_INPUT] = (struct pollfd){ agent->leaving ? -1 : STDIN_FILENO, POLLIN };
	fds[POLL_OUTPUT] =
		(struct pollfd){ vd_outbox_pending(&agent->uplink.outbox) ? STDOUT_FILENO : -1,
				 POLLOUT };
	fds[POLL_SIGNALS] = (struct pollfd){ agent->signal_fd, POLLIN };
	for (size_t i = 0; i < ward_count; i++) {
		const struct vd_ward *ward = agent->wards.at[i];

		ward_fds[2 * i] = (struct pollfd){ ward->output_fd, POLLIN };
		ward_fds[2 * i + 1] = (struct pollfd){
			ward->call_fd, vd_outbox_pending(&ward->outbox) ? POLLIN | POLLOUT : POLLIN
		};
	}
	if (poll(fds, POLL_WARDS + 2 * ward_count, time_to_next_deadline(agent)) < 0)
		return;

	for (size_t i = 0; i < ward_count; i++) {
		if (ward_fds[2 * i].revents || ward_fds[2 * i + 1].revents)
			vd_ward_pump(agent->wards.at[i]);
	}
	if (fds[POLL_INPUT].revents)
		read_input(agent);
	if (fds[POLL_SIGNALS].revents)
		read_signals(agent);
	if (agent->patient)
		agent->heard_ms = vd_now_ms();
	else if (vd_now_ms() - agent->heard_ms >= agent->patience_ms)
		leave(agent, "the leader has fallen silent");
}

static void serve(struct agent *agent)
{
	for (;;) {
		for (size_t i = agent->wards.count; i > 0; i--) {
			if (vd_ward_supervise(agent->wards.at[i - 1]))
				vd_remove(&agent->wards, i - 1);
		}
		if (vd_outbox_flush(&agent->uplink.outbox, STDOUT_FILENO))
			leave(agent, NULL);
		if (agent->leaving && !agent->wards.count)
			return;
		wait_and_move(agent);
	}
}

static int catch_signals(void)
{
	sigset_t caught;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&caught);
	sigaddset(&caught, SIGCHLD);
	sigaddset(&caught, SIGHUP);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGTERM);
	sigprocmask(SIG_BLOCK, &caught, NULL);
	return signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
}

static void say_hello(struct agent *agent, bool shipped)
{
	vd_wire_send(&agent->uplink.sender,
		     json_pack("{sssssbsoso}", "op", "hello", "version", VD_VERSION, "shipped",
			       shipped, "slurm_name",
			       vd_json_string(vd_or(getenv("SLURMD_NODENAME"), "")), "slurm_nodes",
			       vd_json_string(vd_or(getenv("SLURM_STEP_NODELIST"), ""))),
		     &agent->uplink.outbox);
}

int vd_agent_serve(const struct vd_agent_options *options, struct vd_error *err)
{
	struct agent agent = { .patience_ms = (int64_t)options->timeout_ms * PATIENCE_TIMEOUTS,
			       .patient = options->patient,
			       .heard_ms = vd_now_ms() };
	int64_t node = options->node.value;

	if (options->shipped && vd_ship_settle_in(err))
		return -1;
	if (isatty(STDIN_FILENO))
		return vd_fail(
			err, VD_ERR_USAGE,
			"an agent cannot work on a terminal: drop the launcher's -t or --pty");
	if (!options->node.known && !vd_parse_i64(vd_or(getenv("SLURM_PROCID"), ""), &node))
		return vd_fail(err, VD_ERR_USAGE, "only a leader can start an agent");
	agent.signal_fd = catch_signals();
	if (agent.signal_fd < 0)
		return vd_fail(err, VD_ERR_SYSTEM, "signalfd: %m");
	prctl(PR_SET_NAME, "vmdiag");
	/* A leader that does not read must not keep this agent from draining its input. */
	vd_fd_set_nonblocking(STDOUT_FILENO);
	agent.uplink.sender = (struct vd_wire_sender){ VD_WIRE_UP, (uint32_t)node };

	say_hello(&agent, options->shipped);
	serve(&agent);

	close(agent.signal_fd);
	vd_outbox_clear(&agent.uplink.outbox);
	vd_inbox_clear(&agent.inbox);
	vd_wire_receiver_clear(&agent.to_me);
	vd_wire_receiver_clear(&agent.to_all);
	json_decref(agent.env);
	json_decref(agent.kept_request);
	free(agent.wards.at);
	return agent.complaint ? vd_fail(err, VD_ERR_NODE, "%s", agent.complaint) : 0;
}
