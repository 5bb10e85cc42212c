/* Names of probes, USDT arguments, paths within a root, and following files without the kernel. */
#include "tests/unit/unit.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <zlib.h>

#include "agent/probe_sites/bare_name.h"
#include "agent/probe_sites/follower.h"
#include "agent/probe_sites/root.h"
#include "agent/probe_sites/usdt_arguments.h"
#include "shared/files.h"

static void expect_name(const char *text, const char *path, const char *provider, const char *last)
{
	g_autoptr(ProbeName) name = NULL;
	assert_ok(probe_name_parse(text, &name));
	assert_string_equal(name->path, path);
	assert_string_equal(name->provider ?: "", provider);
	assert_string_equal(name->name, last);
}

static void test_names(void **state)
{
	expect_name("latency:/bin/x:shop::Cart::total", "/bin/x", "", "shop::Cart::total");
	expect_name("uprobe:\"/a:b\":\"operator new\"", "/a:b", "", "operator new");
	expect_name("usdt:postgres:postgresql:query__start", "postgres", "postgresql",
		    "query__start");
	expect_name("usdt:postgres:query__start", "postgres", "", "query__start");
	const char *wrong[] = { "uprobe:",   "uprobe:libc",  "uprobe:libc:", "uprobe::f",
				"usdt:a::c", "usdt:a:b:c:d", "uprobe:\"a:f", "uprobe:a:\"f\"g" };
	for (unsigned i = 0; i < G_N_ELEMENTS(wrong); i++) {
		ProbeName *name;
		assert_fails(probe_name_parse(wrong[i], &name), ERROR_USAGE, "the form");
	}
}

static bool find_stats(void *context, const char *name, uint64_t *address)
{
	*address = 0x5010;
	return g_str_equal(name, "stats");
}

/* Each argument as SIZE, LOCATION, BASE, INDEX, SHIFT and OFFSET, with registers by their word. */
static void expect_arguments(unsigned machine, const char *text, const char *expected)
{
	struct probe_site site;
	usdt_arguments_parse(text, &(struct usdt_context){ machine, 0x5000, NULL, find_stats },
			     &site);
	g_autoptr(GString) found = g_string_new(NULL);
	for (unsigned i = 0; i < site.argument_count; i++) {
		const struct usdt_argument *one = &site.arguments[i];
		g_string_append(found, i ? ", " : "");
		if (one->location == USDT_UNREADABLE) {
			g_string_append(found, "?");
			continue;
		}
		g_string_append_printf(found, "%c%d %c", one->is_float ? 'f' : "us"[one->is_signed],
				       one -> size, "?crm"[one->location]);
		if (one->base != USDT_NO_REGISTER)
			g_string_append_printf(found, " b%d", one->base / 8);
		if (one->index != USDT_NO_REGISTER)
			g_string_append_printf(found, " i%d", one->index / 8);
		if (one->shift)
			g_string_append_printf(found, " <%d", one->shift);
		if (one->offset)
			g_string_append_printf(found, " %+ld", one->offset);
	}
	assert_string_equal(found->str, expected);
}

static void test_x86_arguments(void **state)
{
	expect_arguments(EM_X86_64, "", "");
	expect_arguments(EM_X86_64, "-4@%eax 8@%r15 1@%dil 1@%ah 8f@%r10 %rsp",
			 "s4 r b10, u8 r b0, u1 r b14, u1 r b10 <8, f8 r b7, u8 r b19");
	expect_arguments(EM_X86_64, "-4@$-5 1@$0 8@$0x10", "s4 c -5, u1 c, u8 c +16");
	expect_arguments(EM_X86_64, "4@(%rbx) 2@-52(%rbp) -8@8(%rax,%rcx,8) 4@stats(,%rsi,4)",
			 "u4 m b5, u2 m b4 -52, s8 m b10 i11 <3 +8, u4 m i13 <2 +20496");
	expect_arguments(EM_X86_64, "-4@stats(%rip) -4@40+stats(%rip) -4@stats+4(%rip)",
			 "s4 m b16 +16, s4 m b16 +56, s4 m b16 +20");
	expect_arguments(EM_X86_64,
			 "4@%fs:t@tpoff 8f@%xmm0 4@other(%rip) 16@%rax 4@(%eax) 4@8(%rip) 4@%eax",
			 "?, ?, ?, ?, ?, ?, u4 r b10");
}

static void test_arm64_arguments(void **state)
{
	expect_arguments(EM_AARCH64, "-4@x1 4@w30 8@sp -4@-5 8@xzr",
			 "s4 r b1, u4 r b30, u8 r b31, s4 c -5, u8 c");
	expect_arguments(EM_AARCH64, "-8@[x5, 400] -4@[x9] 1@[sp, -19] 8@[x0, x1, lsl 3]",
			 "s8 m b5 +400, s4 m b9, u1 m b31 -19, u8 m b0 i1 <3");
	expect_arguments(EM_AARCH64, "4@[x1, #:lo12:stats] 4@[x0, w1, sxtw 2] 8f@v0 8@x31 8@x2",
			 "u4 m b1 +16, ?, ?, ?, u8 r b2");
}

static void test_bare_names(void **state)
{
	const char *same[][2] = {
		{ "libc", "/lib/libc.so.6" },        { "libc", "libc-2.31.so" },
		{ "libc.so", "libc.so.6" },          { "libz.so.1", "libz.so.1.2" },
		{ "libruby", "libruby-3.1.so.3.1" }, { "psql", "/bin/psql" }
	};
	const char *other[][2] = { { "libc", "libcrypt.so.1" },   { "libc", "libc-client.so" },
				   { "libz.so.1", "libz.so.12" }, { "psql", "/psql/other" },
				   { "server", "server.old" },    { "libc", "libc.a" } };
	for (unsigned i = 0; i < G_N_ELEMENTS(same); i++) {
		assert_true(bare_name_matches(same[i][0], same[i][1]));
		assert_false(bare_name_matches(other[i][0], other[i][1]));
	}
}

static void expect_resolved(int root, const char *path, const char *expected)
{
	g_autofree char *resolved = NULL;
	g_auto(Fd) handle = root_resolve(root, path, NULL, NULL, &resolved);
	g_auto(Fd) fd = root_open_regular(handle);
	assert_string_equal(fd >= 0 ? resolved : "", expected);
}

static void test_no_path_leaves_its_root(void **state)
{
	g_autofree char *outside = g_canonicalize_filename("outside", NULL);
	assert_int_equal(g_mkdir_with_parents("root/opt/v2", 0700), 0);
	assert_true(g_file_set_contents("outside", "", 0, NULL));
	assert_true(g_file_set_contents("root/opt/v2/server", "", 0, NULL));
	assert_int_equal(symlink("/opt/v2", "root/current") | symlink(outside, "root/absolute") |
				 symlink("../outside", "root/relative") |
				 symlink("loop", "root/loop") | mkfifo("root/fifo", 0600),
			 0);
	g_auto(Fd) root = open("root", O_PATH);
	expect_resolved(root, "/current/server", "/opt/v2/server");
	expect_resolved(root, "/../../current/../v2/./server", "/opt/v2/server");
	const char *nothing[] = {
		"/absolute", "/relative", "/../outside", "/loop", "/fifo", "/opt"
	};
	for (unsigned i = 0; i < G_N_ELEMENTS(nothing); i++)
		expect_resolved(root, nothing[i], "");
}

static struct error *count_added(void *count, const struct probe_site *site, void **attachment)
{
	++*(unsigned *)count;
	return NULL;
}

static void count_dropped(void *count, void *attachment)
{
	--*(unsigned *)count;
}

/* Renames a new copy of zlib over the path. */
static void install_library(const char *path)
{
	Dl_info library;
	g_autofree char *content = NULL;
	size_t size;
	assert_true(dladdr(zlibVersion(), &library));
	assert_true(g_file_get_contents(library.dli_fname, &content, &size, NULL));
	assert_true(g_file_set_contents_full(
		path, content, (gssize)size,
		G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0600, NULL));
}

static FollowedProbe *follow(ProbeFollower *follower, const char *text, unsigned *sites)
{
	g_autoptr(ProbeName) name = NULL;
	FollowedProbe *probe;
	assert_ok(probe_name_parse(text, &name));
	assert_ok(probe_follower_add(
		follower, name, &(struct probe_site_hooks){ sites, count_added, count_dropped },
		&probe));
	return probe;
}

static void test_files_are_bounded_and_dropped(void **state)
{
	g_autoptr(ProbeFollower) follower =
		probe_follower_new(&(struct probe_follower_options){ 0 });
	unsigned sites = 0;
	install_library("lib");
	FollowedProbe *probe = follow(follower, "uprobe:./lib:zlibVersion", &sites);
	for (unsigned version = 1; version <= PROBE_FILES_MAX + 2; version++) {
		assert_int_equal(sites, MIN(version, PROBE_FILES_MAX));
		install_library("lib");
		probe_follower_read_changes(follower);
	}
	for (unsigned i = 0; i < 4; i++)
		probe_follower_sweep(follower);
	assert_int_equal(sites, 1);
	followed_probe_free(probe);
	assert_int_equal(sites, 0);
}

static void test_writers_wait_only_while_a_file_is_probed(void **state)
{
	g_autoptr(ProbeFollower) follower =
		probe_follower_new(&(struct probe_follower_options){ 0 });
	unsigned sites = 0;
	install_library("lib");
	g_autoptr(FollowedProbe) probe = follow(follower, "uprobe:./lib:zlibVersion", &sites);
	assert_int_equal(open("lib", O_WRONLY | O_NONBLOCK), -1);
	probe_follower_stop(follower);
	g_auto(Fd) writer = open("lib", O_WRONLY | O_NONBLOCK);
	assert_true(writer >= 0);
	assert_int_equal(sites, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_names),
		cmocka_unit_test(test_x86_arguments),
		cmocka_unit_test(test_arm64_arguments),
		cmocka_unit_test(test_bare_names),
		IN_DIRECTORY(test_no_path_leaves_its_root),
		IN_DIRECTORY(test_files_are_bounded_and_dropped),
		IN_DIRECTORY(test_writers_wait_only_while_a_file_is_probed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
