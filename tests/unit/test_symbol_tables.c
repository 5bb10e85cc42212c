#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "collector/symbols/elf_names.h"
#include "collector/symbols/table_cache.h"
#include "shared/symbols/demangle.h"

#define TABLE(...)                                                                                 \
	table_of((const struct candidate[]){ __VA_ARGS__ },                                        \
		 G_N_ELEMENTS(((const struct candidate[]){ __VA_ARGS__ })))

static SymbolTable *table_of(const struct candidate *candidates, size_t count)
{
	g_autoptr(SymbolList) list = symbol_list_new();
	for (size_t i = 0; i < count; i++)
		assert_null(symbol_list_add(list, &candidates[i]));
	return symbol_list_finish(list);
}

/* Takes table. */
static void assert_table(SymbolTable *table, const char *expected)
{
	g_autoptr(GString) text = g_string_new(NULL);
	for (uint32_t i = 0; i < symbol_table_count(table); i++) {
		struct symbol symbol = symbol_table_at(table, i);
		g_string_append_printf(text, "%s%s %d-%d", i ? ", " : "", symbol.name,
				       (int)symbol.start, (int)symbol.end);
	}
	assert_string_equal(text->str, expected);
	symbol_table_unref(table);
}

static void test_aliases(void **state)
{
	assert_table(
		TABLE({ { 0, 8, "weak" }, BINDING_WEAK }, { { 0, 8, "__own" }, BINDING_LOCAL }),
		"__own 0-8");
	assert_table(TABLE({ { 0, 8, "__libc_read" } }, { { 0, 8, "read" } }, { { 0, 8, "rea" } }),
		     "read 0-8");
	assert_table(TABLE({ { 0, 8, "_sized" } }, { { 0, 99, "label" }, .unsized = true }),
		     "_sized 0-8");
}

static void test_unsized_symbols_stop_at_the_next(void **state)
{
	assert_table(TABLE({ { 20, 30, "function" } }, { { 10, 99, "before" }, .unsized = true },
			   { { 25, 99, "inside" }, .unsized = true },
			   { { 40, 99, "last" }, .unsized = true }),
		     "before 10-20, function 20-30, last 40-99");
}

static void test_merging_only_fills_gaps(void **state)
{
	g_autoptr(SymbolTable) first = TABLE({ { 10, 20, "a" } }, { { 40, 50, "b" } });
	g_autoptr(SymbolTable) second = TABLE({ { 0, 10, "c" } }, { { 10, 20, "no" } },
					      { { 20, 30, "d" } }, { { 30, 60, "no" } });
	assert_table(symbol_table_merge(first, second), "c 0-10, a 10-20, d 20-30, b 40-50");
}

static void assert_round_trip(GRand *random, bool kernel_image)
{
	struct symbol symbols[50];
	uint64_t end = 0;
	for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++) {
		uint64_t start = end + g_rand_int_range(random, 0, 3);
		end = start + g_rand_int_range(random, 1, 5);
		symbols[i] =
			(struct symbol){ start, end, &"abcdefg"[g_rand_int_range(random, 0, 7)] };
	}
	struct symbol_file file = { module_id_make(MODULE_BUILD_ID, "twenty bytes or less",
						   g_rand_int_range(random, 1, 21)),
				    symbols, G_N_ELEMENTS(symbols), kernel_image };
	g_autoptr(GByteArray) image = g_byte_array_new();
	symbol_file_encode(&file, image);

	g_autoptr(Elf) elf = NULL;
	g_autoptr(SymbolTable) table = NULL;
	assert_null(elf_file_open_memory(image->data, image->len, &elf));
	struct module_id id = elf_file_build_id(elf);
	assert_memory_equal(&id, &file.module, sizeof(id));
	struct layout layout = layout_read(elf);
	assert_null(elf_names_read(elf, &layout, &table));
	for (uint32_t offset = 0, next = 0, found; offset <= end; offset++) {
		next += offset >= symbols[next].end;
		bool inside = next < file.count && offset >= symbols[next].start;
		assert_int_equal(symbol_table_find(table, offset, &found), inside);
		if (inside)
			assert_string_equal(symbol_table_at(table, found).name, symbols[next].name);
	}
}

static void test_written_files_read_back(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (int i = 0; i < 100; i++)
		assert_round_trip(random, i % 2);
}

static void assert_shown(const char *name, const char *expected)
{
	g_autofree char *shown = demangle_symbol(name);
	assert_string_equal(shown, expected);
}

static void test_display_names(void **state)
{
	assert_shown("_ZN4shop5totalEi", "shop::total");
	assert_shown("_Znwm@plt", "operator new@plt");
	assert_shown("_ZN4demo4main17h0123456789abcdefE", "demo::main");
	assert_shown("_Zoo", "operator||");
	assert_shown("_Z9", "_Z9");
	assert_shown("", "");
}

static void test_a_name_that_explodes_stays_mangled(void **state)
{
	/* Each argument is a pair of the one before. */
	g_autoptr(GString) name = g_string_new("_Z1fI1pIiiE");
	for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		g_string_append_printf(name, "S0_IS%c_S%c_E", *digit, *digit);
	g_string_append(name, "Evv");
	assert_shown(name->str, name->str);
}

static struct error *load_counting(void *context, GBytes **table)
{
	g_atomic_int_inc((int *)context);
	g_usleep(1000);
	*table = g_bytes_new_take(g_malloc0(10000), 10000);
	return NULL;
}

struct counted_cache {
	TableCache *cache;
	int loads;
};

static int loads_after(struct counted_cache *counted, const char *key)
{
	g_autoptr(GBytes) table = NULL;
	assert_null(table_cache_get(counted->cache, key, load_counting, &counted->loads, &table));
	return g_atomic_int_get(&counted->loads);
}

static void *get_first(void *counted)
{
	loads_after(counted, "first");
	return NULL;
}

static void test_cache_loads_once_and_drops_the_least_used(void **state)
{
	struct counted_cache counted = { table_cache_new(25000) };
	GThread *threads[4];
	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
		threads[i] = g_thread_new("query", get_first, &counted);
	for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
		g_thread_join(threads[i]);
	assert_int_equal(loads_after(&counted, "second"), 2);
	assert_int_equal(loads_after(&counted, "first"), 2);
	assert_int_equal(loads_after(&counted, "third"), 3);
	assert_int_equal(loads_after(&counted, "first"), 3);
	assert_int_equal(loads_after(&counted, "second"), 4);
	table_cache_free(counted.cache);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_aliases),
		cmocka_unit_test(test_unsized_symbols_stop_at_the_next),
		cmocka_unit_test(test_merging_only_fills_gaps),
		cmocka_unit_test(test_written_files_read_back),
		cmocka_unit_test(test_display_names),
		cmocka_unit_test(test_a_name_that_explodes_stays_mangled),
		cmocka_unit_test(test_cache_loads_once_and_drops_the_least_used),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
