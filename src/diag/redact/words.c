#include "diag/redact/words.h"

#include <ctype.h>
#include <pthread.h>
#include <regex.h>
#include <strings.h>

#define SEPARATORS "-_."
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* A cloud account has 12 digits and a GPU's serial number 13. A size in bytes seldom has so many.
 */
#define MOST_DIGITS 11
/* As in libcuda.so.550.54.15. A longer number in a file's name may be a job's or a project's. */
#define MOST_DIGITS_IN_A_VERSION 3
/* As in GH100 and MT2910. More letters may spell a name. */
#define MOST_LETTERS_IN_A_MODEL 2
#define DECIMAL "[0-9]+(\\.[0-9]+){0,2}"

enum shape {
	NUMBER,
	DEVICE,
	NUMBERED_PART,
	MODEL,
	GPU_MODEL,
	VERSION,
	CUDA_VERSION,
	ADDRESS_IN_A_NAME,
	SOURCE_FILE,
	SAVED_RUN,
	SHAPE_COUNT
};

/* clang-format off */
static const char *const patterns[SHAPE_COUNT] = {
	[NUMBER] = DECIMAL "(e-?[0-9]*|[kKMGT]i?[Bb]?(ps|E|it)?|[mun]?s|[BxXZ])?"
		"|[0-9]+-[0-9]+|[0-9]{1,2}-([0-9a-fA-F]{1,8}|f+)"
		"|[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2})?|[xv]" DECIMAL
		/* A memory address. A longer number may be a GUID. */
		"|0x(0000|ffff)?[0-9a-fA-F]{1,12}"
		/* Hex without 0x: a register, a CPU mask, and NCCL's form of a bus id. */
		"|[0-9][0-9a-fA-F]{1,7}|[0137cef8]*(ff|000)[0137cef8]*|a{8}"
		"|[a-fA-F]([0-9a-fA-F]?0[0-9a-f])?0",
	[DEVICE] = "((mlx[45]?|hfi1|bnxt_re|ionic|irdma|erdma|efa|usnic|qedr|qib|mthca|cxgb4|mana"
		"|hns|rxe|siw|cxi|rdma|roce|ibs?|eth|em|net|bond|br|virbr|docker|vlan|veth|tap"
		"|tunl?|hs[ni]|vnet|dummy|flannel|cni|nvidia|nvidia-nvswitch|nvme|GPU|NIC)"
		"(_bond|_ib|_eth)?_?(0|[1-9][0-9]{0,3})?"
		/* udev's names for a place on the bus. */
		"|(en|ib|roce|rdma|iw|op)((P|o|p|s|f|d|v|n|np|npf|vf)[0-9]{1,5})*[ops]?"
		"|mt[0-9]{4,5}_pci(conf|_cr)[0-9]+|uverbs[0-9]+|team0|lo)(\\.[0-9]{1,4})?",
	[NUMBERED_PART] = ("(prio|priority|pri|cos|tc|vl|[Gg]en|PCIe|iova|python|cuda|rc|sm|bar"
		"|pci|rank|region|port|float|bfloat|int|uint|lib)[0-9]+"),
	[MODEL] = "[A-Z0-9]*[0-9][A-Z0-9]*[a-z]{0,2}|(el|fc|deb|amzn|node|i)[0-9]{1,4}",
	[GPU_MODEL] = "G?[ABHLPTV][0-9]{1,3}[A-Z]?(-(SXM|PCI|NVL).*)?",
	[VERSION] = "[0-9]{1,3}\\.[.0-9].*",
	[CUDA_VERSION] = "cuda[0-9]{2}\\.[0-9]",
	[ADDRESS_IN_A_NAME] = ".*([0-9]+(-[0-9]+){3}|[0-9]+(_[0-9]+){3}|[0-9]+(\\.[0-9]+){3}).*",
	[SOURCE_FILE] = "[A-Za-z0-9_]+\\.(cc|cu|cpp|hpp|c|h)|lib[-a-z0-9_]+\\.so[.0-9]*",
	[SAVED_RUN] = "[-a-z]+-[0-9]{8}-[0-9]{6}\\.json",
};
/* clang-format on */

static regex_t shapes[SHAPE_COUNT];

static void compile_shapes(void)
{
	for (size_t i = 0; i < SHAPE_COUNT; i++) {
		vd_autofree char *whole = vd_format("^(%s)$", patterns[i]);

		if (regcomp(&shapes[i], whole, REG_EXTENDED | REG_NOSUB))
			abort();
	}
}

static bool has_shape(const char *word, enum shape shape)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, compile_shapes);
	return regexec(&shapes[shape], word, 0, NULL, 0) == 0;
}

static int compare_word(const void *word, const void *known)
{
	return strcasecmp(word, ((const struct vd_known_word *)known)->word);
}

bool vd_word_is(const char *word, unsigned kinds)
{
	const struct vd_known_word *known = bsearch(word, vd_known_words, vd_known_word_count,
						    sizeof(*vd_known_words), compare_word);

	return known && known->kinds & kinds;
}

bool vd_word_is_number(const char *word)
{
	return (*word == '0' || strspn(word, "0123456789") <= MOST_DIGITS) &&
	       has_shape(word, NUMBER);
}

bool vd_word_is_device(const char *word)
{
	return has_shape(word, DEVICE);
}

/* The length of the first hump of ncclCommInitRank or NCCLUtils. */
static size_t hump_length(const char *text)
{
	size_t length = 0;

	while (isupper((unsigned char)text[length]))
		length++;
	if (length > 1)
		return length - (islower((unsigned char)text[length]) != 0);
	while (islower((unsigned char)text[length]))
		length++;
	return length;
}

static bool has_known_humps(const char *part)
{
	size_t humps = 0;

	for (const char *at = part; *(at += strspn(at, "0123456789")); humps++) {
		size_t length = hump_length(at);
		vd_autofree char *hump = vd_copy_n(at, length);

		if (length != 1 && !vd_word_is(hump, VD_WORD_PART))
			return false;
		at += length;
	}
	return humps > 1;
}

static bool has_inner_capital(const char *word)
{
	for (const char *at = word; *at; at++) {
		if (islower((unsigned char)*at) && isupper((unsigned char)at[1]))
			return true;
	}
	return false;
}

bool vd_word_is_part(const char *part)
{
	return vd_word_is(part, VD_WORD_PART) || vd_word_is_number(part) ||
	       vd_word_is_device(part) || has_shape(part, NUMBERED_PART) ||
	       ((has_inner_capital(part) || vd_starts(part, "NCCL")) && has_known_humps(part));
}

bool vd_word_is_model(const char *part)
{
	for (const char *at = part; *(at += strcspn(at, CAPITALS));) {
		vd_autofree char *letters = vd_copy_n(at, strspn(at, CAPITALS));

		if (strlen(letters) > MOST_LETTERS_IN_A_MODEL && !vd_word_is(letters, VD_WORD_PART))
			return false;
		at += strlen(letters);
	}
	return has_shape(part, MODEL);
}

bool vd_word_may_label_an_id(const char *word)
{
	vd_autostrings struct vd_strings parts = { 0 };
	bool is_known = vd_word_is(word, VD_WORD_TEXT) || vd_word_is_device(word);

	vd_strings_split(&parts, word, SEPARATORS);
	vd_for_each(part, &parts) {
		if (vd_word_is(*part, VD_WORD_LABEL) ||
		    !(is_known || !(*part)[1] || vd_word_is_part(*part)))
			return true;
	}
	return false;
}

bool vd_word_has_parts(const char *word)
{
	size_t length = strcspn(word, SEPARATORS);
	vd_autofree char *first = vd_copy_n(word, length);

	if (has_shape(word, ADDRESS_IN_A_NAME))
		return false;
	if (isdigit((unsigned char)*word))
		return has_shape(word, VERSION);
	if (!word[length] && has_inner_capital(word))
		return islower((unsigned char)*word) || vd_ends(word, "Error") ||
		       vd_has(word, "NCCL");
	/* Host names have dashes and dots, and seldom an underscore. */
	return (word[length] == '_' && vd_word_is(first, VD_WORD_PREFIX)) ||
	       vd_starts(word, "torch.") || has_shape(word, NUMBERED_PART) ||
	       vd_starts(word, "python3.") || has_shape(word, CUDA_VERSION) ||
	       has_shape(word, GPU_MODEL) || has_shape(word, SOURCE_FILE);
}

/* vmdiag saves a run that has no -o under its command and the time, and tells the user so. */
static bool is_saved_run(const char *word)
{
	if (!has_shape(word, SAVED_RUN))
		return false;

	vd_autofree char *command = vd_copy_n(word, strlen(word) - strlen("-YYYYMMDD-HHMMSS.json"));

	return vd_word_is(command, VD_WORD_TERM);
}

bool vd_word_is_standard_file(const char *word)
{
	vd_autostrings struct vd_strings parts = { 0 };
	bool source = has_shape(word, SOURCE_FILE);

	if (vd_word_is(word, VD_WORD_PATH) || is_saved_run(word))
		return true;
	if (has_shape(word, ADDRESS_IN_A_NAME))
		return false;
	vd_strings_split(&parts, word, SEPARATORS);
	vd_for_each(part, &parts) {
		/* cuda-12.4 is standard, and vm-3 may be a host. */
		bool version = strlen(*part) <= MOST_DIGITS_IN_A_VERSION &&
			       vd_word_is_number(*part) && vd_word_is(*parts.at, VD_WORD_PREFIX);

		if (!version && !vd_word_is(*part, VD_WORD_PATH) &&
		    !(part > parts.at && vd_word_is(*part, VD_WORD_ENDING)) &&
		    !(source && vd_word_is_part(*part)))
			return false;
	}
	return true;
}
