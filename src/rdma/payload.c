#include "rdma/payload.h"

#include <endian.h>
#include <string.h>

#define WORD sizeof(uint64_t)

/* An odd multiplier (2^64 over the golden ratio) spreads neighbouring places over all bits. */
#define SPREAD UINT64_C(0x9e3779b97f4a7c15)
#define NO_ZERO_BYTE UINT64_C(0x0101010101010101)

static uint64_t word_at(uint64_t key, uint64_t offset)
{
	uint64_t word = ((key << 40) + offset + 1) * SPREAD;

	return htole64((word ^ word >> 29) | NO_ZERO_BYTE);
}

void vd_payload_fill(void *bytes, size_t size, uint64_t key, uint64_t offset)
{
	size_t whole = size - size % WORD;
	uint64_t word;

	for (size_t at = 0; at < whole; at += WORD) {
		word = word_at(key, offset + at);
		memcpy((char *)bytes + at, &word, WORD);
	}
	word = word_at(key, offset + whole);
	memcpy((char *)bytes + whole, &word, size - whole);
}

static void check_bytes(const unsigned char *found, size_t size, uint64_t word,
			struct vd_payload_tally *tally)
{
	unsigned char wanted[WORD];

	memcpy(wanted, &word, WORD);
	for (size_t i = 0; i < size; i++) {
		if (found[i] == wanted[i])
			tally->good_bytes++;
		else if (found[i])
			tally->wrong_bytes++;
	}
}

void vd_payload_check(const void *bytes, size_t size, uint64_t key, uint64_t offset,
		      struct vd_payload_tally *tally)
{
	const unsigned char *found = bytes;
	size_t whole = size - size % WORD;

	for (size_t at = 0; at < whole; at += WORD) {
		uint64_t wanted = word_at(key, offset + at);
		uint64_t word;

		memcpy(&word, found + at, WORD);
		if (word == wanted)
			tally->good_bytes += WORD;
		else if (word)
			check_bytes(found + at, WORD, wanted, tally);
	}
	check_bytes(found + whole, size - whole, word_at(key, offset + whole), tally);
}
