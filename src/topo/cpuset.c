#include "topo/cpuset.h"

#include <ctype.h>

#define WORD_BITS 32
#define WORD_DIGITS 8
#define WORDS (VD_CPUSET_SIZE / WORD_BITS)

static const char *scan_member(const char *text, int *member)
{
	if (!isdigit((unsigned char)*text))
		return NULL;
	for (*member = 0; isdigit((unsigned char)*text); text++) {
		*member = *member * 10 + (*text - '0');
		if (*member >= VD_CPUSET_SIZE)
			return NULL;
	}
	return text;
}

static void put_range(struct vd_cpuset *set, int first, int last, bool present)
{
	for (int word = first / WORD_BITS; word <= last / WORD_BITS; word++) {
		int low = VD_MAX(first - word * WORD_BITS, 0);
		int high = VD_MIN(last - word * WORD_BITS, WORD_BITS - 1);
		uint32_t bits = (UINT32_MAX >> (WORD_BITS - 1 - high)) & (UINT32_MAX << low);

		set->words[word] = present ? set->words[word] | bits : set->words[word] & ~bits;
	}
}

bool vd_cpuset_parse_list(struct vd_cpuset *set, const char *text)
{
	*set = (struct vd_cpuset){ 0 };
	for (text = vd_skip_space(vd_or(text, "")); *text; text = vd_skip_space(text)) {
		bool present = *text != '^';
		int first = 0, last;

		text = scan_member(text + !present, &first);
		last = first;
		if (text && *text == '-')
			text = scan_member(text + 1, &last);
		if (!text || last < first)
			return false;
		put_range(set, first, last, present);
		text = vd_skip_space(text);
		text += *text == ',';
	}
	return true;
}

bool vd_cpuset_parse_mask(struct vd_cpuset *set, const char *text)
{
	int digit = 0, word_end = WORD_DIGITS;

	*set = (struct vd_cpuset){ 0 };
	for (size_t i = strlen(text); i-- > 0;) {
		int c = tolower((unsigned char)text[i]);

		if (c == ',') {
			digit = VD_MAX(digit, word_end);
			word_end = digit + WORD_DIGITS;
		} else if (c == 'x' && i > 0 && text[i - 1] == '0') {
			i--;
		} else if (isxdigit(c) && digit < WORDS * WORD_DIGITS) {
			uint32_t value = (uint32_t)(isdigit(c) ? c - '0' : c - 'a' + 10);

			set->words[digit / WORD_DIGITS] |= value << (digit % WORD_DIGITS * 4);
			digit++;
		} else if (!isspace(c)) {
			return false;
		}
		if (digit > WORDS * WORD_DIGITS)
			return false;
	}
	return true;
}

struct vd_cpuset vd_cpuset_of(const char *list)
{
	struct vd_cpuset set;

	return vd_cpuset_parse_list(&set, list) ? set : (struct vd_cpuset){ 0 };
}

static int used_words(const struct vd_cpuset *set)
{
	int count = WORDS;

	while (count > 1 && !set->words[count - 1])
		count--;
	return count;
}

char *vd_cpuset_list(const struct vd_cpuset *set)
{
	struct vd_buffer text = { 0 };
	int end = used_words(set) * WORD_BITS;

	for (int first = 0; first < end; first++) {
		int last = first;

		if (!vd_cpuset_has(set, first))
			continue;
		while (vd_cpuset_has(set, last + 1))
			last++;
		vd_buffer_addf(&text, "%s%d", text.size_bytes ? "," : "", first);
		if (last > first)
			vd_buffer_addf(&text, "-%d", last);
		first = last;
	}
	return vd_buffer_take(&text);
}

char *vd_cpuset_mask(const struct vd_cpuset *set)
{
	struct vd_buffer text = { 0 };

	for (int word = used_words(set); word-- > 0;)
		vd_buffer_addf(&text, "%08x%s", set->words[word], word ? "," : "");
	return vd_buffer_take(&text);
}

void vd_cpuset_add(struct vd_cpuset *set, int member)
{
	if (member >= 0 && member < VD_CPUSET_SIZE)
		put_range(set, member, member, true);
}

void vd_cpuset_unite(struct vd_cpuset *set, const struct vd_cpuset *other)
{
	for (int word = 0; word < WORDS; word++)
		set->words[word] |= other->words[word];
}

void vd_cpuset_intersect(struct vd_cpuset *set, const struct vd_cpuset *other)
{
	for (size_t i = 0; i < VD_COUNT(set->words); i++)
		set->words[i] &= other->words[i];
}

bool vd_cpuset_has(const struct vd_cpuset *set, int member)
{
	return member >= 0 && member < VD_CPUSET_SIZE &&
	       (set->words[member / WORD_BITS] >> (member % WORD_BITS) & 1);
}

int vd_cpuset_shared(const struct vd_cpuset *a, const struct vd_cpuset *b)
{
	int count = 0;

	for (int word = 0; word < WORDS; word++)
		if (a->words[word])
			count += __builtin_popcount(a->words[word] & b->words[word]);
	return count;
}

int vd_cpuset_count(const struct vd_cpuset *set)
{
	return vd_cpuset_shared(set, set);
}
