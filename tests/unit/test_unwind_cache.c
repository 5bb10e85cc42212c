/* How often the cache of tables reads a file. Every module here is the test's own program. */
#include <fcntl.h>

#include "agent/unwind/unwind_cache.h"
#include "shared/files.h"
#include "tests/unit/unit.h"

struct files {
	unsigned opened;
	bool missing;
};

static int open_own_program(void *context, uint32_t pid, const struct mapping *mapping,
			    int *debug_fd)
{
	struct files *files = context;
	files->opened++;
	return files->missing ? -1 : open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
}

static bool has_table(UnwindCache *cache, uint64_t module, uint64_t process, uint64_t time)
{
	struct mapping mapping = { .module =
					   module_id_make(MODULE_BUILD_ID, &module, sizeof(module)),
				   .path = "/program" };
	return unwind_cache_find(cache,
				 &(struct table_request){ &(struct process){ .serial = process },
							  &mapping, architecture_native(), time });
}

static UnwindCache *cache_for_two(struct files *files)
{
	if (!architecture_native())
		skip();
	g_auto(Fd) fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	g_autoptr(Table) table = table_read(fd, -1, architecture_native());
	return unwind_cache_new((struct code_opener){ open_own_program, files },
				table->memory * 11 / 4);
}

static void test_more_binaries_than_fit_are_each_read_once(void **state)
{
	struct files files = { 0 };
	g_autoptr(UnwindCache) cache = cache_for_two(&files);
	for (uint64_t second = 0; second < 100; second++)
		for (unsigned module = 0; module < 3; module++)
			assert_int_equal(has_table(cache, module, 1, second * NS_PER_SECOND),
					 module < 2);
	assert_int_equal(files.opened, 3);
}

static void test_the_longest_unused_gives_way(void **state)
{
	struct files files = { 0 };
	g_autoptr(UnwindCache) cache = cache_for_two(&files);
	assert_true(has_table(cache, 0, 1, 0) && has_table(cache, 1, 1, 1));
	assert_true(has_table(cache, 0, 1, 2));
	assert_true(has_table(cache, 2, 1, 2 * TABLE_IN_USE_NS));
	assert_true(has_table(cache, 0, 1, 2 * TABLE_IN_USE_NS));
	assert_int_equal(files.opened, 3);
	assert_true(has_table(cache, 1, 1, 4 * TABLE_IN_USE_NS));
	assert_int_equal(files.opened, 4);
}

static void test_a_missing_file_is_looked_for_ever_less_often(void **state)
{
	struct files files = { .missing = true };
	g_autoptr(UnwindCache) cache = cache_for_two(&files);
	for (uint64_t sample = 0; sample < 10000; sample++)
		assert_false(has_table(cache, 0, sample, sample * NS_PER_SECOND / 100));
	assert_in_range(files.opened, 5, 20);
	files.missing = false;
	assert_true(has_table(cache, 0, 1, 160 * NS_PER_SECOND));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_more_binaries_than_fit_are_each_read_once),
		cmocka_unit_test(test_the_longest_unused_gives_way),
		cmocka_unit_test(test_a_missing_file_is_looked_for_ever_less_often),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
