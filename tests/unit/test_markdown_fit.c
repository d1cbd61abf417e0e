#include "reports/writer.h"
#include "support/check.h"

#define GITHUB_CHARACTERS 65536

static size_t count_of(const char *text, const char *part)
{
	size_t count = 0;

	while ((text = vd_after(text, part)))
		count++;
	return count;
}

static void a_short_report_is_left_alone(void **state)
{
	const char *text = "# Title\n\n```text\n# comment\n```\n\n## End\n\nWords.\n";
	vd_autofree char *fitted = vd_markdown_fit(text);

	(void)state;
	assert_string_equal(fitted, text);
}

static void a_cut_among_commands_leaves_whole_lines_and_closes_the_fence(void **state)
{
	vd_autobuffer struct vd_buffer text = { 0 };

	(void)state;
	vd_buffer_addf(&text, "### Fix\n\n```text\n");
	for (int i = 0; i < 5000; i++)
		vd_buffer_addf(&text, "# port %d\nsetpci %d done\n", i, i);
	vd_buffer_addf(&text, "```\n\n## Last\n\nWords.\n");

	vd_autofree char *fitted = vd_markdown_fit(text.bytes);

	assert_true(strlen(fitted) < GITHUB_CHARACTERS);
	assert_int_equal(count_of(fitted, "setpci"), count_of(fitted, " done\n"));
	assert_int_equal(count_of(fitted, "\n```\n\n*Cut short"), 1);
	assert_true(vd_ends(fitted, "## Last\n\nWords.\n"));
}

static void of_too_many_sections_the_first_stay(void **state)
{
	vd_autobuffer struct vd_buffer text = { 0 };

	(void)state;
	for (int i = 0; i < 5000; i++)
		vd_buffer_addf(&text, "## Section %d\n\nA few words.\n\n", i);

	vd_autofree char *fitted = vd_markdown_fit(text.bytes);

	assert_true(strlen(fitted) < GITHUB_CHARACTERS);
	assert_memory_equal(fitted, text.bytes, GITHUB_CHARACTERS / 2);
	assert_int_equal(count_of(fitted, "Cut short"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_short_report_is_left_alone),
		cmocka_unit_test(a_cut_among_commands_leaves_whole_lines_and_closes_the_fence),
		cmocka_unit_test(of_too_many_sections_the_first_stay),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
