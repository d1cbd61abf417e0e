#include "support/check.h"

#include "base/file.h"
#include "base/stats.h"
#include "cluster/wire.h"

#include <sys/mman.h>
#include <unistd.h>

struct listener {
	struct vd_wire_receiver receiver;
	json_t *messages;
	size_t log_lines, damaged, longest_bytes;
	const char *fault;
};

static void on_line(void *context, const char *line, size_t length)
{
	struct listener *listener = context;
	struct vd_wire_line piece;
	enum vd_wire_kind kind = vd_wire_parse(line, length, VD_WIRE_UP, &piece);
	json_t *message = NULL;

	listener->log_lines += kind == VD_WIRE_LOG_TEXT;
	listener->damaged += kind == VD_WIRE_DAMAGED;
	listener->longest_bytes = VD_MAX(listener->longest_bytes, length + 1);
	if (kind == VD_WIRE_PIECE && !listener->fault)
		listener->fault = vd_wire_receive(&listener->receiver, &piece, &message);
	if (message)
		json_array_append_new(listener->messages, message);
}

/* Feeds the text in pieces of `step` bytes. The caller frees `messages`. */
static struct listener hear(const char *text, size_t step)
{
	struct listener listener = { .messages = json_array() };
	struct vd_inbox inbox = { 0 };
	size_t length = strlen(text);

	for (size_t at = 0; at < length; at += step)
		vd_inbox_feed(&inbox, text + at, VD_MIN(step, length - at), on_line, &listener);
	vd_inbox_clear(&inbox);
	vd_wire_receiver_clear(&listener.receiver);
	return listener;
}

static char *encode(json_t *message, enum vd_wire_direction direction)
{
	struct vd_wire_sender sender = { direction, 42 };
	struct vd_outbox outbox = { 0 };
	struct vd_buffer text = { 0 };
	vd_autoclose int fd = memfd_create("wire", 0);

	vd_wire_send(&sender, json_incref(message), &outbox);
	assert_int_equal(vd_outbox_flush(&outbox, fd), 0);
	lseek(fd, 0, SEEK_SET);
	assert_int_equal(vd_fd_read(fd, "wire", 1 << 20, &text, NULL), 0);
	return vd_buffer_take(&text);
}

static json_t *message_of(int filler_bytes)
{
	vd_autofree char *text = vd_format("two\nlines \xc3\xa9 @vmdiag< %*s", filler_bytes, "");

	return json_pack("{ss}", "text", text);
}

TEST(any_length_arrives_whole_in_lines_that_srun_keeps_whole)
{
	for (int filler = 900; filler < 2000; filler++) {
		vd_autojson *message = message_of(filler);
		vd_autofree char *text = encode(message, VD_WIRE_UP);
		struct listener heard = hear(text, 1 + (size_t)filler % 700);

		assert_true(json_equal(json_array_get(heard.messages, 0), message));
		assert_true(heard.longest_bytes <= VD_WIRE_LINE_BYTES);
		json_decref(heard.messages);
	}
}

TEST(banners_and_echoes_are_log_text)
{
	vd_autojson *message = message_of(0);
	vd_autofree char *line = encode(message, VD_WIRE_UP);
	vd_autofree char *echo = encode(message, VD_WIRE_DOWN);
	/* The last banner has no newline, and is longer than the inbox holds. */
	vd_autofree char *text = vd_format("Welcome!\n@vmdiag\n%20000s%.*s\r\n", "prompt$ ",
					   (int)strlen(line) - 1, line);
	struct listener heard = hear(text, 100);
	struct vd_wire_line piece;

	assert_true(json_equal(json_array_get(heard.messages, 0), message));
	assert_int_equal(heard.damaged, 0);
	assert_true(heard.log_lines > 2);
	assert_int_not_equal(vd_wire_parse(echo, strlen(echo) - 1, VD_WIRE_UP, &piece),
			     VD_WIRE_PIECE);
	json_decref(heard.messages);
}

TEST(a_lost_line_is_noticed)
{
	vd_autojson *message = message_of(3000);
	vd_autofree char *text = encode(message, VD_WIRE_UP);
	struct listener heard = hear(vd_after(text, "\n"), 4096);

	assert_has(heard.fault, "lost");
	assert_int_equal(json_array_size(heard.messages), 0);
	json_decref(heard.messages);
}

TEST(damage_never_gives_another_message)
{
	vd_autojson *message = message_of(2500);
	vd_autofree char *text = encode(message, VD_WIRE_UP);
	struct vd_rng rng = { 7 };

	for (int trial = 0; trial < 3000; trial++) {
		vd_autofree char *damaged = vd_copy(text);
		char *at = damaged + vd_rng_below(&rng, strlen(text) - 1);

		if (trial % 2)
			*at = (char)(*at ^ (char)(1 + vd_rng_below(&rng, 255)));
		else
			memmove(at, at + 1, strlen(at));

		struct listener heard = hear(damaged, 512);

		assert_int_equal(json_array_size(heard.messages), 0);
		json_decref(heard.messages);
	}
}

TEST(a_message_cannot_grow_without_bound)
{
	vd_autofree char *text = vd_alloc(1, 1 << 20);
	struct vd_wire_receiver receiver = { 0 };
	struct vd_wire_line piece = { .text = text, .length = 1 << 20 };
	json_t *message = NULL;

	while (!vd_wire_receive(&receiver, &piece, &message) && piece.number < 100)
		piece.number++;
	assert_int_equal(piece.number, 64);
	vd_wire_receiver_clear(&receiver);
}

RUN_TESTS(T(any_length_arrives_whole_in_lines_that_srun_keeps_whole),
	  T(banners_and_echoes_are_log_text), T(a_lost_line_is_noticed),
	  T(damage_never_gives_another_message), T(a_message_cannot_grow_without_bound))
