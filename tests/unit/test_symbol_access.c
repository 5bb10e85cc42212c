#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>

#include "agent/symbols/access.h"
#include "shared/files.h"

static const struct credentials ended = { 0 };

/* A directory that stands for a process's root, with the file /bin/program. */
struct fixture {
	char *path;
	int root;
};

static int set_up(void **state)
{
	struct fixture *fixture = *state = g_new(struct fixture, 1);
	fixture->path = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	fixture->root = open(fixture->path, O_DIRECTORY);
	umask(0);
	return fchmod(fixture->root, 0755) || mkdirat(fixture->root, "bin", 0755) ||
	       mknodat(fixture->root, "bin/program", S_IFREG | 0755, 0);
}

static int tear_down(void **state)
{
	g_autofree struct fixture *fixture = *state;
	g_autofree char *path = fixture->path;
	g_auto(Fd) root = fixture->root;
	unlinkat(root, "bin/other", 0);
	return unlinkat(root, "bin/program", 0) || unlinkat(root, "bin", AT_REMOVEDIR) ||
	       rmdir(path);
}

static bool opens(const struct fixture *fixture, const struct credentials *credentials,
		  const char *path)
{
	g_auto(Fd) fd = access_open_path(credentials, fixture->root, path);
	return fd >= 0;
}

static void set_modes(const struct fixture *fixture, mode_t directory, mode_t file)
{
	assert_int_equal(fchmodat(fixture->root, "bin", directory, 0), 0);
	assert_int_equal(fchmodat(fixture->root, "bin/program", file, 0), 0);
}

static void test_modes(void **state)
{
	static const struct {
		mode_t directory, file;
		bool owner, stranger, ended;
	} cases[] = {
		{ 0755, 0755, true, true, true },    { 0777, 0644, true, true, true },
		{ 0700, 0755, true, false, true },   { 0755, 0700, true, false, true },
		{ 01777, 0700, true, false, true },  { 0777, 0700, false, false, false },
		{ 0775, 0700, false, false, false }, { 0775, 0750, true, false, true },
		{ 0755, 0711, false, false, false },
	};
	struct credentials owner = credentials_of_process(getpid());
	assert_int_equal(owner.uid, geteuid());
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		set_modes(*state, cases[i].directory, cases[i].file);
		assert_int_equal(opens(*state, &owner, "/bin/program"), cases[i].owner);
		assert_int_equal(opens(*state, &credentials_anybody, "/bin/program"),
				 cases[i].stranger);
		assert_int_equal(opens(*state, &ended, "/bin/program"), cases[i].ended);
	}
}

static void link_other_to(const struct fixture *fixture, const char *target)
{
	unlinkat(fixture->root, "bin/other", 0);
	assert_int_equal(symlinkat(target, fixture->root, "bin/other"), 0);
}

static void test_links_stay_in_the_root_and_reach_only_public_files(void **state)
{
	link_other_to(*state, "../../../../../../etc/passwd");
	assert_false(opens(*state, &ended, "/bin/other"));
	assert_false(opens(*state, &ended, "/../../../../etc/passwd"));
	link_other_to(*state, "other");
	assert_false(opens(*state, &ended, "/bin/other"));
	link_other_to(*state, "/bin/program");
	assert_true(opens(*state, &ended, "/bin/other"));
	set_modes(*state, 0755, 0700);
	assert_false(opens(*state, &ended, "/bin/other"));
	set_modes(*state, 0700, 0755);
	assert_false(opens(*state, &ended, "/bin/other"));
}

static void test_private_file_linked_into_a_shared_directory(void **state)
{
	const struct fixture *fixture = *state;
	set_modes(fixture, 01777, 0700);
	assert_int_equal(linkat(fixture->root, "bin/program", fixture->root, "bin/other", 0), 0);
	assert_false(opens(fixture, &ended, "/bin/other"));
}

static void test_only_regular_files(void **state)
{
	const struct fixture *fixture = *state;
	assert_int_equal(mkfifoat(fixture->root, "bin/other", 0666), 0);
	assert_false(opens(fixture, &ended, "/bin/other"));
	assert_false(opens(fixture, &ended, "/bin"));
	assert_false(opens(fixture, &ended, "/"));
	assert_int_equal(access_open_regular("/dev/zero"), -1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(test_modes),
		TEST(test_links_stay_in_the_root_and_reach_only_public_files),
		TEST(test_private_file_linked_into_a_shared_directory),
		TEST(test_only_regular_files),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
