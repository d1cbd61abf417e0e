#include "support/check.h"

#include "base/file.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FAIL_AT(file, line, ...)          \
	do {                              \
		print_error(__VA_ARGS__); \
		_fail(file, line);        \
		abort();                  \
	} while (0)

void check_keep_output_format(void)
{
	if (vd_same(getenv("CMOCKA_MESSAGE_OUTPUT"), "TAP"))
		cmocka_set_message_output(CM_OUTPUT_TAP);
}

void check_near(double got, double wanted, double margin, const char *file, int line)
{
	if (!(fabs(got - wanted) <= margin))
		FAIL_AT(file, line, "%g is not within %g of %g\n", got, margin, wanted);
}

void check_has(const char *text, const char *part, const char *file, int line)
{
	if (!vd_has(text, part))
		FAIL_AT(file, line, "\"%s\" lacks \"%s\"\n", vd_or(text, "(null)"), part);
}

const struct vd_finding *check_found(const struct vd_result *result, enum vd_cause_id cause,
				     const char *file, int line)
{
	const struct vd_finding *finding = vd_result_find(result, cause);

	if (!finding)
		FAIL_AT(file, line, "%s was not found\n", vd_cause(cause)->id);
	if (!*finding->summary || !finding->evidence.count)
		FAIL_AT(file, line, "%s has no summary or no evidence\n", finding->id);
	return finding;
}

static const char *reason_not_checked(const struct vd_result *result, enum vd_cause_id cause,
				      const char *file, int line)
{
	const struct vd_finding *finding = vd_result_find(result, cause);

	if (finding)
		FAIL_AT(file, line, "%s was found: %s\n", finding->id, finding->summary);
	vd_for_each(gap, &result->not_checked) {
		if (vd_same(gap->id, vd_cause(cause)->id))
			return gap->reason;
	}
	return NULL;
}

void check_passed(const struct vd_result *result, enum vd_cause_id cause, const char *file,
		  int line)
{
	const char *reason = reason_not_checked(result, cause, file, line);

	if (!vd_strings_has(&result->passed, vd_cause(cause)->id))
		FAIL_AT(file, line, "%s was not checked: %s\n", vd_cause(cause)->id,
			vd_or(reason, "no rule ran"));
}

const char *check_not_checked(const struct vd_result *result, enum vd_cause_id cause,
			      const char *file, int line)
{
	const char *reason = reason_not_checked(result, cause, file, line);

	if (!reason)
		FAIL_AT(file, line, "%s is not listed as not checked\n", vd_cause(cause)->id);
	return reason;
}

char *scratch_new(void)
{
	char *folder = vd_format("%s/vmdiag-test-XXXXXX", vd_or(getenv("TMPDIR"), "/tmp"));

	require(mkdtemp(folder));
	return folder;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status;
	(void)type;
	(void)walk;
	return remove(path);
}

void scratch_remove(char **folder)
{
	nftw(*folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	free(*folder);
}

static char *make_way(const char *folder, const char *path)
{
	char *full = vd_format("%s/%s", folder, path);

	for (char *slash = full + strlen(folder); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(full, 0755);
		*slash = '/';
	}
	return full;
}

void scratch_write(const char *folder, const char *path, const char *text)
{
	vd_autofree char *full = make_way(folder, path);
	FILE *file = fopen(full, "w");

	require(file);
	fputs(text, file);
	assert_int_equal(fclose(file), 0);
}

void scratch_link(const char *folder, const char *path, const char *target)
{
	vd_autofree char *full = make_way(folder, path);

	assert_int_equal(symlink(target, full), 0);
}
