/* How often the cache of tables opens a file, and what it keeps. Every module here is the test's
 * own program. */
#include <fcntl.h>

#include "agent/unwind/unwind_cache.h"
#include "shared/files.h"
#include "tests/unit/unit.h"

enum {
	CACHE_SIZE = 400 << 10
};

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

static bool has_page(UnwindCache *cache, uint64_t module, uint64_t process, uint64_t time,
		     uint32_t page)
{
	struct mapping mapping = { .module =
					   module_id_make(MODULE_BUILD_ID, &module, sizeof(module)),
				   .path = "/program" };
	struct table_request request = { &(struct process){ .serial = process }, &mapping,
					 architecture_native(), time };
	struct binary_rules *rules = unwind_cache_find(cache, &request);
	return rules && unwind_cache_page(cache, rules, &request,
					  page % rules->page_count << TABLE_PAGE_BITS);
}

static bool has_table(UnwindCache *cache, uint64_t module, uint64_t process, uint64_t time)
{
	return has_page(cache, module, process, time, 0);
}

static UnwindCache *small_cache(struct files *files)
{
	if (!architecture_native())
		skip();
	return unwind_cache_new((struct code_opener){ open_own_program, files }, CACHE_SIZE);
}

static unsigned count_descriptors(void)
{
	g_autoptr(GDir) directory = g_dir_open("/proc/self/fd", 0, NULL);
	unsigned count = 0;
	while (g_dir_read_name(directory))
		count++;
	return count;
}

static void test_more_tables_than_fit_are_all_served_within_the_bounds(void **state)
{
	struct files files = { 0 };
	unsigned before = count_descriptors();
	g_autoptr(UnwindCache) cache = small_cache(&files);
	for (unsigned round = 0; round < 16; round++) {
		for (unsigned module = 0; module < OPEN_FILES_MAX + 8; module++) {
			assert_true(has_page(cache, module, 1, round * NS_PER_SECOND, round));
			assert_true(unwind_cache_memory(cache) <= CACHE_SIZE);
		}
		assert_int_equal(count_descriptors(), before + OPEN_FILES_MAX);
	}
	assert_true(unwind_cache_memory(cache) > CACHE_SIZE * 9 / 10);
}

static void test_a_file_stays_open_for_a_while(void **state)
{
	struct files files = { 0 };
	unsigned before = count_descriptors();
	g_autoptr(UnwindCache) cache = small_cache(&files);
	assert_true(has_table(cache, 0, 1, 0));
	unwind_cache_close_idle_files(cache, FILE_KEPT_OPEN_NS - 1);
	assert_int_equal(count_descriptors(), before + 1);
	unwind_cache_close_idle_files(cache, FILE_KEPT_OPEN_NS);
	assert_int_equal(count_descriptors(), before);
	assert_true(has_table(cache, 0, 1, 2 * BINARY_IN_USE_NS));
	assert_int_equal(files.opened, 1);
}

static void test_unused_binaries_give_way(void **state)
{
	struct files files = { 0 };
	g_autoptr(UnwindCache) cache = small_cache(&files);
	for (unsigned module = 0; module < 1000; module++) {
		assert_true(has_table(cache, module, 1, module * NS_PER_SECOND));
		assert_true(unwind_cache_memory(cache) <= CACHE_SIZE);
	}
	assert_true(has_table(cache, 990, 1, 1000 * NS_PER_SECOND));
	assert_int_equal(files.opened, 1000);
}

static void test_a_missing_file_is_looked_for_ever_less_often(void **state)
{
	struct files files = { .missing = true };
	g_autoptr(UnwindCache) cache = small_cache(&files);
	for (uint64_t sample = 0; sample < 10000; sample++)
		assert_false(has_table(cache, 0, sample, sample * NS_PER_SECOND / 100));
	assert_in_range(files.opened, 5, 20);
	files.missing = false;
	assert_true(has_table(cache, 0, 1, 160 * NS_PER_SECOND));
}

static void test_failures_are_forgotten_once_the_file_is_found(void **state)
{
	struct files files = { 0 };
	g_autoptr(UnwindCache) cache = small_cache(&files);
	assert_true(has_table(cache, 0, 0, 0));
	struct mapping mapping = { .module = module_id_make(MODULE_BUILD_ID, &(uint64_t){ 0 },
							    sizeof(uint64_t)) };
	/* As in containers of short-lived processes: every other one has ended when it is looked
	 * at. */
	for (uint64_t round = 1; round < 10; round++) {
		uint64_t time = round * 2 * FILE_KEPT_OPEN_NS;
		struct table_request request = { &(struct process){ .serial = 2 * round }, &mapping,
						 architecture_native(), time, .exact = true };
		struct binary_rules *rules = unwind_cache_find(cache, &request);
		rules->pages[0]->is_rough = true; /* so that it is built again */
		unwind_cache_close_idle_files(cache, time);
		files.missing = true;
		assert_null(unwind_cache_page(cache, rules, &request, 0));
		files.missing = false;
		request.process = &(struct process){ .serial = 2 * round + 1 };
		assert_non_null(unwind_cache_page(cache, rules, &request, 0));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_more_tables_than_fit_are_all_served_within_the_bounds),
		cmocka_unit_test(test_a_file_stays_open_for_a_while),
		cmocka_unit_test(test_unused_binaries_give_way),
		cmocka_unit_test(test_a_missing_file_is_looked_for_ever_less_often),
		cmocka_unit_test(test_failures_are_forgotten_once_the_file_is_found),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
