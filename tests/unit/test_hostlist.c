#include "support/check.h"

#include "base/stats.h"
#include "cluster/hostlist.h"

static void check_expands(const char *list, const char *wanted)
{
	vd_autostrings struct vd_strings names = { 0 };

	assert_int_equal(vd_hostlist_expand(&names, list, NULL), 0);

	vd_autofree char *got = vd_strings_join(&names, " ");

	assert_string_equal(got, wanted);
}

static void check_refuses(const char *list, const char *reason)
{
	vd_autostrings struct vd_strings names = { 0 };
	struct vd_error err = { 0 };

	assert_int_equal(vd_hostlist_expand(&names, list, &err), -1);
	assert_has(err.message, reason);
}

static void check_folds(const char *spaced, const char *wanted)
{
	vd_autostrings struct vd_strings names = { 0 };

	vd_strings_split(&names, spaced, " ");

	vd_autofree char *got = vd_hostlist_fold(&names);

	assert_string_equal(got, wanted);
}

TEST(expands_slurms_notation)
{
	check_expands("a,b", "a b");
	check_expands("login,node[08-10,15]", "login node08 node09 node10 node15");
	check_expands("n[9-11]", "n9 n10 n11");
	check_expands("r[1-2]n[1-2].ib", "r1n1.ib r1n2.ib r2n1.ib r2n2.ib");
	check_expands("root@10.0.0.[1-2], pod/worker-0",
		      "root@10.0.0.1 root@10.0.0.2 pod/worker-0");
	check_expands("", "");
}

TEST(refuses_names_that_are_options_or_shell_text)
{
	static const char *const names[] = { "-oX=1", "a;b", "$(b)", "a'b", "a`b`", "a|b", "a]" };

	for (size_t i = 0; i < VD_COUNT(names); i++)
		check_refuses(names[i], "not a host name");
}

TEST(refuses_broken_and_huge_ranges)
{
	check_refuses("n[1-", "expected ranges");
	check_refuses("n[3-1]", "expected ranges");
	check_refuses("n[]", "expected ranges");
	check_refuses("n[1-999999999]", "more than 65536");
	check_refuses("n[1-300][1-300]", "more than 65536");
}

TEST(folds_into_ranges)
{
	check_folds("n3 n1 n2 n5 login", "login,n[1-3,5]");
	check_folds("n08 n09 n10", "n[08-10]");
	check_folds("n9 n10", "n[9-10]");
	check_folds("n1 n02", "n[1,02]");
	check_folds("a1.ib a2.ib", "a1.ib,a2.ib");
	check_folds("", "");
}

TEST(folding_loses_no_name)
{
	struct vd_rng rng = { 1 };

	for (int trial = 0; trial < 200; trial++) {
		vd_autostrings struct vd_strings names = { 0 }, again = { 0 };

		for (int i = 0; i < 40; i++) {
			vd_autofree char *name =
				vd_format("%c%0*zu", (int)('a' + vd_rng_below(&rng, 2)),
					  (int)vd_rng_below(&rng, 4), vd_rng_below(&rng, 14));

			vd_strings_add_once(&names, name);
		}

		vd_autofree char *list = vd_hostlist_fold(&names);

		assert_int_equal(vd_hostlist_expand(&again, list, NULL), 0);
		assert_int_equal(again.count, names.count);
		vd_for_each(name, &names)
			assert_true(vd_strings_has(&again, *name));
	}
}

TEST(reads_the_host_files_of_mpi)
{
	autoscratch char *folder = scratch_new();
	vd_autofree char *path = vd_format("%s/hosts", folder);
	vd_autostrings struct vd_strings names = { 0 };
	struct vd_error err = { 0 };

	scratch_write(
		folder, "hosts",
		"\xef\xbb\xbf# rack 1\r\na slots=8\r\n\r\nb:8\r\nc[1-2] # new\r\nfd00::1\r\nd;e");
	assert_int_equal(vd_hostlist_read(&names, path, &err), -1);
	assert_has(err.message, "hosts:7: 'd;e'");

	vd_autofree char *got = vd_strings_join(&names, " ");

	assert_string_equal(got, "a b c1 c2 fd00::1");
}

RUN_TESTS(T(expands_slurms_notation), T(refuses_names_that_are_options_or_shell_text),
	  T(refuses_broken_and_huge_ranges), T(folds_into_ranges), T(folding_loses_no_name),
	  T(reads_the_host_files_of_mpi))
