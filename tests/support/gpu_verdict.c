#include "support/gpu_verdict.h"

struct judged judge_machine(unsigned families, const char *members, ...)
{
	struct vd_error err = { 0 };
	json_error_t error;
	va_list arguments;

	va_start(arguments, members);
	vd_autofree char *inner = vd_format_list(members, arguments);
	va_end(arguments);

	vd_autofree char *text = vd_format("{'machines': [{'name': 'n1', %s}]}", inner);

	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';

	vd_autojson *json = json_loads(text, 0, &error);
	struct vd_evidence *evidence = json ? vd_struct_parse(&vd_evidence_type, json, &err) : NULL;

	if (!evidence)
		print_error("%s in %s\n", json ? err.message : error.text, text);
	require(evidence);
	return (struct judged){ evidence, vd_diagnose(evidence, families) };
}

void judged_clear(struct judged *judged)
{
	vd_result_free(judged->result);
	vd_evidence_free(judged->evidence);
}
