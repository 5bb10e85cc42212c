/* From a place in a program's source to the collector's name for its address. */
#include "unit.h"

#include <sys/mman.h>

#include "agent/host/host_clock.h"
#include "agent/runtimes/source_names.h"
#include "collector/symbols/elf_names.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "shared/symbols/source_module.h"
#include "shared/units.h"

/* Stands in for the clock and for delivery, which the library's objects then need not supply. */
static struct {
	int64_t now;
	bool stalled;      /* offers wait, as while a collector hangs */
	GArray *waiting;   /* struct symbol_offer */
	GHashTable *names; /* by "MODULE OFFSET" */
	size_t parts, bytes;
} world;

int64_t host_clock_boot(void)
{
	return world.now;
}

static char *key_of(struct module_id module, uint64_t offset)
{
	char hex[MODULE_HEX_SIZE];

	module.size = MODULE_HASH_SIZE;
	return g_strdup_printf("%s %u", module_id_hex(&module, hex),
			       (unsigned)source_offset_function(offset));
}

static void receive(const struct symbol_offer *offer)
{
	g_auto(Fd) fd = memfd_create("part", MFD_CLOEXEC);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(SymbolTable) table = NULL;

	assert_ok(offer->write(offer->context, fd));
	offer->release(offer->context);
	world.parts++;
	world.bytes += lseek(fd, 0, SEEK_CUR);
	assert_ok(elf_file_open(fd, &elf));

	struct layout layout = layout_read(elf);
	assert_ok(elf_names_read(elf, &layout, &table));
	for (uint32_t i = 0; i < symbol_table_count(table); i++) {
		struct symbol symbol = symbol_table_at(table, i);
		assert_true(g_hash_table_insert(world.names, key_of(offer->module, symbol.start),
						g_strdup(symbol.name)));
	}
}

void delivery_offer_symbols(Delivery *delivery, const struct symbol_offer *offer)
{
	if (world.stalled)
		g_array_append_vals(world.waiting, offer, 1);
	else
		receive(offer);
}

static int start(void **state)
{
	world = (typeof(world)){
		.now = 1000 * NS_PER_SECOND,
		.waiting = g_array_new(false, false, sizeof(struct symbol_offer)),
		.names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
	*state = source_names_new(NULL);
	return 0;
}

static int finish(void **state)
{
	source_names_free(*state);
	g_array_unref(world.waiting);
	g_hash_table_unref(world.names);
	return 0;
}

/* NULL if the collector has none. */
static const char *name_at(const SourceNames *names, uint64_t address)
{
	struct mmap_record mmap = { 0 };

	assert_true(source_names_find_module(names, address, &mmap));

	g_autofree char *key = key_of(mmap.module, address - mmap.start);
	return g_hash_table_lookup(world.names, key);
}

/* Of a function whose name is the number, with so many digits. */
static uint64_t address_of(SourceNames *names, unsigned number, int digits)
{
	g_autofree char *function = g_strdup_printf("%0*u", digits, number);

	return source_names_address(names, LANGUAGE_PYTHON,
				    &(struct source_frame){ function, "a.py", 1, 2 });
}

static void each_function_is_sent_once_for_all_its_lines(void **state)
{
	static const struct source_frame places[] = {
		{ "run", "a.py", 1, 2 }, { "run", "a.py", 1, 3 },          { "run", "b.py", 1, 2 },
		{ "run", "a.py", 7, 8 }, { "a\tb\xff", NULL, 0, 1 << 20 }, { "run", "a.py", 1, 2 },
	};
	static const char *const sent[] = { "run\ta.py\t1", "run\ta.py\t1",   "run\tb.py\t1",
					    "run\ta.py\t7", "a?b\uFFFD\t\t0", "run\ta.py\t1" };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
		uint64_t address = source_names_address(*state, LANGUAGE_RUBY, &places[i]);

		source_names_send(*state, false);
		assert_string_equal(name_at(*state, address), sent[i]);
		assert_int_equal(source_offset_line(address), places[i].line % (1 << 20));
		assert_int_equal(source_offset_line(address - 1), source_offset_line(address));
	}
	assert_int_equal(g_hash_table_size(world.names), 4);
}

static void rare_names_wait_a_minute_and_common_ones_do_not(void **state)
{
	for (unsigned i = 0; i < 8; i++) {
		address_of(*state, i, 1);
		source_names_send(*state, false);
	}

	uint64_t known = address_of(*state, 0, 1), rare = address_of(*state, 8, 1);
	for (int64_t second = 0; second <= 60; second += 10, world.now += 10 * NS_PER_SECOND) {
		for (unsigned i = 0; i < 200; i++)
			source_names_count_sample(*state, i ? known : rare);
		source_names_send(*state, false);
		assert_int_equal(name_at(*state, rare) != NULL, second == 60);
	}

	uint64_t common = address_of(*state, 9, 1);
	for (unsigned i = 0; i < 100; i++)
		source_names_count_sample(*state, i ? known : common);
	source_names_send(*state, false);
	assert_non_null(name_at(*state, common));
}

static void names_are_sent_anew_before_retention_can_remove_them(void **state)
{
	uint64_t first = address_of(*state, 1, 1);

	world.now += NS_PER_SECOND * 4 * 3600;
	source_names_send(*state, false);

	uint64_t second = address_of(*state, 1, 1);
	source_names_send(*state, true);
	assert_int_equal(world.parts, 2);
	assert_string_equal(name_at(*state, first), name_at(*state, second));
}

static void endless_new_functions_are_bounded_and_crowd_out_no_lasting_one(void **state)
{
	enum {
		SECONDS = 200,
		PER_SECOND = 2000,
		DIGITS = 200
	};
	g_autofree uint64_t *addresses = g_new(uint64_t, (size_t)SECONDS * PER_SECOND);

	for (unsigned i = 0; i < SECONDS * PER_SECOND; i++) {
		assert_false(source_address_is_unnamed(address_of(*state, 0, 1)));
		addresses[i] = address_of(*state, i, DIGITS);
		world.now += NS_PER_SECOND / PER_SECOND;
		/* An epoch ends while no tokens are left. */
		if (i == SECONDS * PER_SECOND / 4 * 3) {
			for (uint64_t epoch = source_names_epoch(*state);
			     epoch == source_names_epoch(*state); source_names_send(*state, false))
				world.now += NS_PER_SECOND * 3600;
			for (unsigned more = 0;
			     !source_address_is_unnamed(address_of(*state, more, 1000));)
				more++;
		}
	}
	source_names_send(*state, true);
	assert_in_range(world.bytes, 64 << 20, (64 << 20) + SECONDS * (40 << 10));
	assert_true(source_names_epoch(*state) >= 2);
	for (unsigned i = 0; i < SECONDS * PER_SECOND; i++) {
		if (!source_address_is_unnamed(addresses[i]))
			assert_int_equal(strtoul(name_at(*state, addresses[i]), NULL, 10), i);
	}
}

static void names_do_not_pile_up_while_delivery_stands_still(void **state)
{
	unsigned named = 0;

	world.stalled = true;
	for (unsigned i = 0; i < 30000; i++, world.now += NS_PER_SECOND / 10)
		named += !source_address_is_unnamed(address_of(*state, i, 1000));
	assert_in_range(named, 15000, 18000);
	for (unsigned i = 0; i < world.waiting->len; i++)
		receive(&g_array_index(world.waiting, struct symbol_offer, i));
	assert_false(source_address_is_unnamed(address_of(*state, 29999, 1000)));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_function_is_sent_once_for_all_its_lines),
		TEST(rare_names_wait_a_minute_and_common_ones_do_not),
		TEST(names_are_sent_anew_before_retention_can_remove_them),
		TEST(endless_new_functions_are_bounded_and_crowd_out_no_lasting_one),
		TEST(names_do_not_pile_up_while_delivery_stands_still),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
