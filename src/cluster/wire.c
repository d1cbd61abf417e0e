#include "cluster/wire.h"

#include <inttypes.h>
#include <stdio.h>

#define MARK "@vmdiag"
#define MARK_BYTES (sizeof(MARK) - 1)
#define HEX_BYTES ((size_t)8)
#define NODE_AT (MARK_BYTES + 1)
#define NUMBER_AT (NODE_AT + HEX_BYTES + 1)
#define MORE_AT (NUMBER_AT + HEX_BYTES + 1)
#define TEXT_AT (MORE_AT + 1)
#define CHECKSUM_BYTES (1 + HEX_BYTES)
#define MAX_TEXT_BYTES (VD_WIRE_LINE_BYTES - TEXT_AT - CHECKSUM_BYTES - 1)

/* FNV-1a. It guards against lines that were cut or mixed; trust is the launcher's business. */
static uint32_t checksum(const char *bytes, size_t length)
{
	uint32_t sum = 2166136261U;

	for (size_t i = 0; i < length; i++)
		sum = (sum ^ (unsigned char)bytes[i]) * 16777619U;
	return sum;
}

static bool parse_hex(const char *digits, uint32_t *value)
{
	*value = 0;
	for (size_t i = 0; i < HEX_BYTES; i++) {
		if (digits[i] >= '0' && digits[i] <= '9')
			*value = *value << 4 | (uint32_t)(digits[i] - '0');
		else if (digits[i] >= 'a' && digits[i] <= 'f')
			*value = *value << 4 | (uint32_t)(digits[i] - 'a' + 10);
		else
			return false;
	}
	return true;
}

enum vd_wire_kind vd_wire_parse(const char *line, size_t length, enum vd_wire_direction direction,
				struct vd_wire_line *piece)
{
	const char *mark = direction == VD_WIRE_UP ? MARK "<" : MARK ">";
	const char *start = memmem(line, length, mark, MARK_BYTES + 1);
	uint32_t sum = 0;

	if (!start)
		return VD_WIRE_LOG_TEXT;
	length -= (size_t)(start - line);
	if (start[length - 1] == '\r')
		length--;
	if (length < TEXT_AT + CHECKSUM_BYTES || length >= VD_WIRE_LINE_BYTES ||
	    !parse_hex(start + length - HEX_BYTES, &sum) ||
	    sum != checksum(start, length - CHECKSUM_BYTES) ||
	    !parse_hex(start + NODE_AT, &piece->node) ||
	    !parse_hex(start + NUMBER_AT, &piece->number))
		return VD_WIRE_DAMAGED;
	piece->last = start[MORE_AT] == '.';
	piece->text = start + TEXT_AT;
	piece->length = length - TEXT_AT - CHECKSUM_BYTES;
	return VD_WIRE_PIECE;
}

static void send_piece(struct vd_wire_sender *sender, const char *text, size_t length, bool last,
		       struct vd_outbox *outbox)
{
	char line[VD_WIRE_LINE_BYTES + 1];
	size_t end = TEXT_AT + length;

	snprintf(line, sizeof(line), MARK "%c%08" PRIx32 " %08" PRIx32 " %c", sender->direction,
		 sender->node, sender->next_number++, last ? '.' : '+');
	memcpy(line + TEXT_AT, text, length);
	snprintf(line + end, sizeof(line) - end, " %08" PRIx32 "\n", checksum(line, end));
	vd_outbox_add(outbox, line, end + CHECKSUM_BYTES + 1);
}

void vd_wire_send(struct vd_wire_sender *sender, json_t *message, struct vd_outbox *outbox)
{
	vd_autofree char *text = json_dumps(message, JSON_COMPACT | JSON_ENSURE_ASCII);
	size_t length = text ? strlen(text) : 0, at = 0;

	json_decref(message);
	for (; length - at > MAX_TEXT_BYTES; at += MAX_TEXT_BYTES)
		send_piece(sender, text + at, MAX_TEXT_BYTES, false, outbox);
	/* A message that cannot be written arrives empty, so the peer fails rather than waits. */
	send_piece(sender, text ? text + at : "", length - at, true, outbox);
}

const char *vd_wire_receive(struct vd_wire_receiver *receiver, const struct vd_wire_line *piece,
			    json_t **message)
{
	*message = NULL;
	if (piece->number != receiver->next_number++)
		return "lines were lost or repeated";
	if (receiver->text.size_bytes + piece->length > VD_WIRE_MAX_MESSAGE_BYTES)
		return "a message is over 64 MiB";
	vd_buffer_add(&receiver->text, piece->text, piece->length);
	if (!piece->last)
		return NULL;

	json_t *parsed = json_loadb(receiver->text.bytes, receiver->text.size_bytes, 0, NULL);

	vd_wire_receiver_clear(receiver);
	if (!json_is_object(parsed)) {
		json_decref(parsed);
		return "a message is not a JSON object";
	}
	*message = parsed;
	return NULL;
}

json_t *vd_wire_take(struct vd_wire_receiver *receiver, const char *line, size_t length,
		     enum vd_wire_direction direction)
{
	struct vd_wire_line piece;
	json_t *message = NULL;

	if (vd_wire_parse(line, length, direction, &piece) == VD_WIRE_PIECE)
		vd_wire_receive(receiver, &piece, &message);
	return message;
}

void vd_wire_receiver_clear(struct vd_wire_receiver *receiver)
{
	vd_buffer_clear(&receiver->text);
}

const char *vd_wire_text(const json_t *message, const char *key)
{
	return vd_or(json_string_value(json_object_get(message, key)), "");
}

int64_t vd_wire_number(const json_t *message, const char *key)
{
	return json_integer_value(json_object_get(message, key));
}
