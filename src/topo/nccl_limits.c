#include "topo/nccl_limits.h"

#include "base/strings.h"

/* Moves *at past the tag that it points to. */
static const char *tag_fault(const char **at)
{
	int attributes = 0;

	for (; **at && **at != '>'; (*at)++) {
		const char *end = **at == '"' ? strchr(*at + 1, '"') : NULL;

		if (**at == '\n' || **at == '\t')
			return "a tag holds a tab or runs over two lines";
		if (**at == '\'')
			return "a value stands in single quotes";
		if (!end)
			continue;
		if (end - *at - 1 > VD_NCCL_MAX_VALUE_BYTES)
			return "a value has more than 253 characters";
		if (++attributes > VD_NCCL_MAX_ATTRIBUTES)
			return "a tag has more than 16 attributes";
		*at = end;
	}
	*at += **at == '>';
	return NULL;
}

static const char *piece_fault(const char **at, int *elements)
{
	if (vd_starts(*at, "<!--")) {
		*at = vd_or(vd_after(*at, "-->"), "");
		return NULL;
	}
	if (vd_starts(*at, "<?") || vd_starts(*at, "<!"))
		return "it has an <?xml or <!DOCTYPE line";
	if (**at == '\t')
		return "it is indented with tabs";
	if (**at != '<')
		return "there is text outside the tags";
	if ((*at)[1] != '/' && ++*elements > VD_NCCL_MAX_ELEMENTS)
		return "it has more than 256 elements";
	return tag_fault(at);
}

char *vd_topo_nccl_refusal(const char *text)
{
	int elements = 0;

	for (text += strspn(text, " \r\n"); *text; text += strspn(text, " \r\n")) {
		const char *fault = piece_fault(&text, &elements);

		if (fault)
			return vd_copy(fault);
	}
	return NULL;
}
