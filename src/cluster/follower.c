#include "cluster/follower.h"

#include "base/clock.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>

/* A port that stays silent is some other program's, or rank 0 is busy: each round waits longer. */
#define FIRST_PATIENCE_MS 1000
#define MOST_PATIENCE_MS 8000
#define FIRST_PAUSE_S 0.02
#define MOST_PAUSE_S 1.0
#define TURN_MS 250
#define MAX_STATUS 255

struct follower {
	const struct vd_meeting *meeting;
	struct vd_agent_seat seat;
	struct vd_wire_receiver receiver;
	bool greeted, ended;
	bool lost_rank_0; /* after it had been reached */
	json_t *answer; /* a refusal, or a seat */
	struct vd_int status;
	struct vd_error trouble; /* the most telling reason why rank 0 was not reached */
};

static void overhear(void *context, const char *line, size_t length)
{
	struct follower *follower = context;
	vd_autofree char *text = vd_copy_n(line, length);
	struct vd_wire_line piece;
	uint64_t status = 0;

	if (vd_same(text, VD_MEETING_GREETING))
		follower->greeted = true;
	if (!follower->greeted)
		return;
	if (vd_starts(text, VD_MEETING_STATUS) &&
	    vd_parse_u64(text + strlen(VD_MEETING_STATUS), &status) && status <= MAX_STATUS)
		follower->status = vd_int(status);
	if (!follower->answer &&
	    vd_wire_parse(line, length, VD_WIRE_DOWN, &piece) == VD_WIRE_PIECE &&
	    piece.node == VD_WIRE_MEETING)
		vd_wire_receive(&follower->receiver, &piece, &follower->answer);
}

static void listen_once(struct follower *follower)
{
	struct vd_agent_seat *seat = &follower->seat;

	if (poll(&(struct pollfd){ seat->fd, POLLIN }, 1, TURN_MS) > 0)
		follower->ended =
			vd_inbox_read(&seat->inbox, seat->fd, overhear, follower) == VD_READ_END;
}

static void hang_up(struct follower *follower)
{
	vd_fd_close(&follower->seat.fd);
	vd_inbox_clear(&follower->seat.inbox);
	vd_wire_receiver_clear(&follower->receiver);
	json_decref(vd_steal(&follower->answer));
	follower->receiver.next_number = 0;
	follower->greeted = follower->ended = false;
}

/* Gives 0, or an error number. */
static int connect_to(struct follower *follower, const struct addrinfo *address, int patience_ms)
{
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int fault = ETIMEDOUT;
	socklen_t size = sizeof(fault);

	follower->seat.fd = fd;
	if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS))
		return errno;
	if (poll(&(struct pollfd){ fd, POLLOUT }, 1, patience_ms) > 0)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &fault, &size);
	return fault;
}

/* A launcher signals all its ranks, and rank 0 then needs a moment to say how the run ended. */
static void await(struct follower *follower, bool until_status)
{
	int64_t deadline_ms = INT64_MAX;

	while (!follower->ended && !follower->status.known && (until_status || !follower->answer) &&
	       vd_now_ms() < deadline_ms) {
		if (vd_interrupted())
			deadline_ms = VD_MIN(deadline_ms, vd_now_ms() + VD_SIGNAL_GRACE_MS);
		listen_once(follower);
	}
}

/* Says whether the search is over. A rank that is no agent stays in here to the end of the run. */
static bool call(struct follower *follower, const struct addrinfo *address, int patience_ms)
{
	int fault = connect_to(follower, address, patience_ms);
	int64_t deadline_ms = vd_now_ms() + patience_ms;

	if (fault && !follower->trouble.kind)
		vd_error_set(&follower->trouble, VD_ERR_SYSTEM, "%s", strerror(fault));
	while (!fault && !follower->greeted && !follower->ended && vd_now_ms() < deadline_ms)
		listen_once(follower);
	if (!follower->greeted)
		return false;

	vd_auto(vd_arrival) struct vd_arrival *arrival = vd_arrival_new(follower->meeting);

	vd_meeting_keep_alive(follower->meeting, follower->seat.fd);
	vd_meeting_say(follower->seat.fd, VD_WIRE_UP, vd_struct_to_json(&vd_arrival_type, arrival));
	await(follower, false);

	const char *refusal = vd_wire_text(follower->answer, "refused");

	if (*refusal) {
		vd_error_set(&follower->trouble, VD_ERR_NODE, "rank 0 refused: %.200s", refusal);
		return json_is_true(json_object_get(follower->answer, "final"));
	}
	/* A door that is crowded drops callers, and the pod of rank 0 may be started anew. */
	follower->lost_rank_0 = !follower->answer && !follower->status.known;
	return !follower->lost_rank_0;
}

static bool call_each_address(struct follower *follower, const char *host, int64_t port,
			      int patience_ms)
{
	vd_autofree char *service = vd_format("%d", (int)port);
	struct addrinfo *found = NULL;
	int fault = getaddrinfo(host, service, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
				&found);
	bool reached = false;

	/* A pod's name is not known until the pod runs. */
	if (fault) {
		vd_error_set(&follower->trouble, VD_ERR_SYSTEM, "%s", gai_strerror(fault));
		return false;
	}
	for (const struct addrinfo *at = found; at && !reached && !vd_interrupted();
	     at = at->ai_next) {
		hang_up(follower);
		reached = call(follower, at, patience_ms);
	}
	freeaddrinfo(found);
	return reached;
}

static int reach_rank_0(struct follower *follower, struct vd_error *err)
{
	const struct vd_meeting *meeting = follower->meeting;
	int64_t deadline_ms = vd_now_ms() + meeting->wait_ms;
	int patience_ms = FIRST_PATIENCE_MS;

	for (double pause_s = FIRST_PAUSE_S; vd_now_ms() < deadline_ms && !vd_interrupted();
	     pause_s = VD_MIN(2 * pause_s, MOST_PAUSE_S)) {
		if (follower->trouble.kind == VD_ERR_SYSTEM)
			follower->trouble.kind = VD_ERR_NONE;
		vd_for_each(port, &meeting->ports) {
			vd_for_each(host, &meeting->hosts) {
				if (call_each_address(follower, *host, *port, patience_ms))
					return 0;
			}
		}
		patience_ms = VD_MIN(patience_ms + FIRST_PATIENCE_MS, MOST_PATIENCE_MS);
		vd_sleep_s(pause_s);
	}
	if (vd_interrupted())
		return vd_fail(err, VD_ERR_INTERRUPTED, "interrupted");

	if (follower->lost_rank_0)
		return vd_fail(err, VD_ERR_NODE, "rank 0 went away before the run had ended");

	vd_autofree char *hosts = vd_strings_join(&meeting->hosts, " or ");

	return vd_fail(err, VD_ERR_NODE,
		       "could not join rank 0 at %s, port %d, within %g s: %s.\n"
		       "MASTER_ADDR must name the host of rank 0. --join-timeout waits longer.",
		       hosts, (int)meeting->ports.at[0], meeting->wait_ms / 1e3,
		       follower->trouble.kind ? follower->trouble.message : "nothing answered");
}

static int serve(struct follower *follower, struct vd_error *err)
{
	const struct vd_agent_options options = {
		.node = vd_int(vd_wire_number(follower->answer, "node")),
		.timeout_ms = (unsigned)follower->meeting->timeout_ms,
		.seat = &follower->seat,
	};
	vd_auto(vd_share) struct vd_share *share =
		vd_struct_parse(&vd_share_type, json_object_get(follower->answer, "share"), err);

	if (!share)
		return vd_context(err, "rank 0's answer");
	vd_share_take(share);
	if (vd_agent_serve(&options, err)) {
		/* Rank 0 quotes a node's last line of text when the node is lost. */
		vd_autofree char *words = vd_format("\n%s\n", err->message);

		send(follower->seat.fd, words, strlen(words), MSG_NOSIGNAL);
		return -1;
	}
	/* This tells rank 0 that the workers are gone. */
	shutdown(follower->seat.fd, SHUT_WR);
	return 0;
}

static int follow(struct follower *follower, struct vd_error *err)
{
	if (reach_rank_0(follower, err))
		return -1;
	if (*vd_wire_text(follower->answer, "refused"))
		return vd_fail(err, VD_ERR_USAGE, "%s", follower->trouble.message);
	if (!follower->status.known && serve(follower, err))
		return -1;
	await(follower, true);
	if (!follower->status.known)
		return vd_fail(err, VD_ERR_NODE, "rank 0 went away before the run had ended");
	return (int)follower->status.value;
}

int vd_follow(const struct vd_meeting *meeting, const struct vd_agent_guard *guard,
	      struct vd_error *err)
{
	struct follower follower = { .meeting = meeting };

	follower.seat = (struct vd_agent_seat){
		.fd = -1, .guard = guard, .overhear = overhear, .context = &follower
	};
	vd_interrupt_catch();

	int status = follow(&follower, err);

	hang_up(&follower);
	return status < 0 ? vd_context(err, "rank %zu", meeting->ranks.rank) : status;
}
