#include "cluster/ward.h"

#include "base/clock.h"
#include "cluster/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

/* Of what a worker prints between two replies, the start and the end are kept. */
#define OUTPUT_HEAD_BYTES ((size_t)4 << 20)
#define OUTPUT_TAIL_BYTES ((size_t)64 << 10)
#define READ_BYTES 65536
/* Enough to empty the largest pipe, and a bound on a worker that never stops printing. */
#define MAX_READS 32

static void tell(struct vd_uplink *uplink, json_t *message)
{
	vd_wire_send(&uplink->sender, message, &uplink->outbox);
}

static json_t *failure(enum vd_error_kind kind, const char *text)
{
	return json_pack("{sisosb}", "kind", (int)kind, "error", vd_json_string(text), "dead",
			 true);
}

static void tell_reply(struct vd_uplink *uplink, int64_t id, json_t *reply)
{
	json_object_set_new(reply, "op", json_string("reply"));
	json_object_set_new(reply, "worker", json_integer(id));
	tell(uplink, reply);
}

static void tell_gone(struct vd_uplink *uplink, int64_t id, pid_t stuck_pid)
{
	tell(uplink, json_pack("{sssIsi}", "op", "gone", "worker", (json_int_t)id, "stuck_pid",
			       (int)stuck_pid));
}

static void keep_output(struct vd_ward *ward, char *bytes, size_t length)
{
	struct vd_buffer *tail = &ward->output_tail;

	for (size_t i = 0; i < length; i++)
		bytes[i] = (char)(bytes[i] ? bytes[i] : '?');
	vd_buffer_add(ward->output.size_bytes < OUTPUT_HEAD_BYTES ? &ward->output : tail, bytes,
		      length);
	if (tail->size_bytes > OUTPUT_TAIL_BYTES)
		vd_buffer_consume(tail, tail->size_bytes - OUTPUT_TAIL_BYTES);
}

static void read_output(struct vd_ward *ward)
{
	char bytes[READ_BYTES];

	for (int i = 0; i < MAX_READS && ward->output_fd >= 0; i++) {
		ssize_t length = read(ward->output_fd, bytes, sizeof(bytes));

		if (length > 0)
			keep_output(ward, bytes, (size_t)length);
		else if (length < 0 && (errno == EAGAIN || errno == EINTR))
			return;
		else
			vd_fd_close(&ward->output_fd);
	}
}

static void answer(struct vd_ward *ward, json_t *reply)
{
	read_output(ward);
	if (ward->output_tail.size_bytes)
		vd_buffer_addf(&ward->output, "%s%s",
			       ward->output_tail.size_bytes < OUTPUT_TAIL_BYTES ?
				       "" :
				       "\n[output left out]\n",
			       ward->output_tail.bytes);
	if (ward->output.size_bytes)
		json_object_set_new(reply, "output", vd_json_string(ward->output.bytes));
	vd_buffer_clear(&ward->output);
	vd_buffer_clear(&ward->output_tail);
	ward->deadline_ms = 0;
	tell_reply(ward->uplink, ward->id, reply);
}

static void on_line(void *context, const char *line, size_t length)
{
	struct vd_ward *ward = context;
	json_t *reply = vd_wire_take(&ward->receiver, line, length, VD_WIRE_UP);

	if (reply && !ward->killed)
		answer(ward, reply);
	else
		json_decref(reply);
}

static void ward_free(struct vd_ward *ward)
{
	vd_fd_close(&ward->call_fd);
	vd_fd_close(&ward->output_fd);
	vd_inbox_clear(&ward->inbox);
	vd_outbox_clear(&ward->outbox);
	vd_wire_receiver_clear(&ward->receiver);
	vd_buffer_clear(&ward->output);
	vd_buffer_clear(&ward->output_tail);
	free(ward);
}

static int start(struct vd_ward *ward, json_t *env, struct vd_error *err)
{
	char *words[] = { VD_OWN_PROGRAM, "worker" };
	const struct vd_strings argv = { words, VD_COUNT(words) };
	int calls[2] = { -1, -1 }, output[2] = { -1, -1 };
	vd_autoclose int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
	bool opened = nothing >= 0 && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, calls) &&
		      !pipe2(output, O_CLOEXEC);
	vd_autoclose int its_calls = calls[1], its_output = output[1];
	struct vd_child_plan plan = { .argv = &argv,
				      .fds = { nothing, its_output, its_output, its_calls },
				      .env = env,
				      .orphan_signal = SIGKILL };

	ward->call_fd = calls[0];
	ward->output_fd = output[0];
	if (!opened)
		return vd_fail(err, VD_ERR_SYSTEM, "cannot start a worker: %m");
	vd_fd_set_nonblocking(ward->call_fd);
	vd_fd_set_nonblocking(ward->output_fd);
	ward->pid = vd_child_start(&plan, err);
	return ward->pid < 0 ? -1 : 0;
}

struct vd_ward *vd_ward_new(int64_t id, json_t *env, struct vd_uplink *uplink)
{
	struct vd_ward *ward = vd_new(struct vd_ward);
	struct vd_error err = { 0 };

	ward->id = id;
	ward->uplink = uplink;
	ward->sender.direction = VD_WIRE_DOWN;
	if (!start(ward, env, &err))
		return ward;
	tell_reply(uplink, id, failure(err.kind, err.message));
	tell_gone(uplink, id, 0);
	ward_free(ward);
	return NULL;
}

void vd_ward_call(struct vd_ward *ward, const char *verb, json_t *request, int64_t timeout_ms)
{
	if (ward->killed)
		return;
	ward->timeout_ms = VD_MIN(timeout_ms, INT32_MAX);
	ward->deadline_ms = timeout_ms > 0 ? vd_now_ms() + ward->timeout_ms : 0;
	vd_wire_send(&ward->sender, json_pack("{sssO?}", "verb", verb, "request", request),
		     &ward->outbox);
	vd_outbox_flush(&ward->outbox, ward->call_fd);
}

void vd_ward_pump(struct vd_ward *ward)
{
	enum vd_read_result result = VD_READ_SOME;

	read_output(ward);
	vd_outbox_flush(&ward->outbox, ward->call_fd);
	for (int i = 0; i < MAX_READS && result == VD_READ_SOME && ward->call_fd >= 0; i++)
		result = vd_inbox_read(&ward->inbox, ward->call_fd, on_line, ward);
	if (result == VD_READ_END)
		vd_fd_close(&ward->call_fd);
}

void vd_ward_kill(struct vd_ward *ward, int grace_ms)
{
	kill(-ward->pid, SIGKILL);
	ward->killed = true;
	ward->deadline_ms = vd_now_ms() + grace_ms;
}

bool vd_ward_supervise(struct vd_ward *ward)
{
	vd_autofree char *how = NULL;
	vd_autofree char *text = NULL;
	bool overdue = ward->deadline_ms && vd_now_ms() >= ward->deadline_ms;

	if (vd_child_ended(ward->pid, &how)) {
		vd_ward_pump(ward);
		text = vd_format("the worker %s", how);
		if (!ward->killed)
			answer(ward, failure(VD_ERR_CRASH, text));
		vd_child_reap(ward->pid);
		tell_gone(ward->uplink, ward->id, 0);
	} else if (overdue && ward->killed) {
		tell_gone(ward->uplink, ward->id, ward->pid);
	} else {
		if (!overdue)
			return false;
		text = vd_format("no answer within %g s", (double)ward->timeout_ms / 1e3);
		answer(ward, failure(VD_ERR_TIMEOUT, text));
		vd_ward_kill(ward, VD_WARD_GRACE_MS);
		return false;
	}
	ward_free(ward);
	return true;
}
