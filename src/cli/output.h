/* Where a command's output goes, and in which format. */
#ifndef VD_CLI_OUTPUT_H
#define VD_CLI_OUTPUT_H

#include "diag/result.h"
#include "reports/term.h"

struct vd_output {
	const char *title;
	void (*write)(struct vd_term *term, const void *data);
	const void *data;
	const struct vd_result *result; /* NULL where the output is no result ... */
	const json_t *json; /* ... and this is its JSON instead */
};

void vd_output_print(const struct vd_output *output, bool json, bool verbose);
/* The name's ending picks the format: .html, .md, .txt, .xml for JUnit, and otherwise JSON. */
int vd_output_save(const struct vd_output *output, const char *path, bool verbose,
		   struct vd_error *err);

#endif
