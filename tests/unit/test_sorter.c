#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/import/sorter.h"

/* An entry is its serial number, repeated a number of times that follows from it. */
struct check {
	uint64_t *times; /* by serial */
	unsigned seen;
	uint64_t last_time;
	uint32_t last_serial;
};

static size_t entry_words(uint32_t serial)
{
	return serial % 997 == 5 ? 50000 : 1 + serial % 40;
}

static struct error *check_entry(void *context, uint64_t time, struct span bytes)
{
	struct check *check = context;
	uint32_t serial = load_u32(bytes.data);
	assert_int_equal(time, check->times[serial]);
	assert_int_equal(bytes.size, entry_words(serial) * sizeof(serial));
	assert_int_equal(load_u32(bytes.data + bytes.size - sizeof(serial)), serial);
	assert_true(check->seen == 0 || time > check->last_time ||
		    (time == check->last_time && serial > check->last_serial));
	*check = (struct check){ check->times, check->seen + 1, time, serial };
	return NULL;
}

static void check_sort(GRand *random, unsigned count, const struct sorter_options *options)
{
	g_autoptr(Sorter) sorter = sorter_new(options);
	g_autoptr(GByteArray) entry = g_byte_array_new();
	g_autofree uint64_t *times = g_new(uint64_t, count);
	for (uint32_t serial = 0; serial < count; serial++) {
		times[serial] = (uint64_t)g_rand_int_range(random, 0, 64) << 58;
		g_byte_array_set_size(entry, 0);
		for (size_t i = 0; i < entry_words(serial); i++)
			put_u32(entry, serial);
		assert_null(sorter_add(sorter, times[serial], span_of_array(entry)));
	}
	struct check check = { times };
	assert_null(sorter_drain(sorter, check_entry, &check));
	assert_int_equal(check.seen, count);
}

static void test_sorts_in_memory_without_a_directory(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	check_sort(random, 0, &(struct sorter_options){ .directory = "/nonexistent" });
	check_sort(random, 5000, &(struct sorter_options){ .directory = "/nonexistent" });
}

static void test_is_stable_at_any_batch_size_and_fan_in(void **state)
{
	for (unsigned seed = 0; seed < 40; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct sorter_options options = { .directory = g_get_tmp_dir() };
		options.batch_bytes = 1U << g_rand_int_range(random, 4, 19);
		options.fan_in = g_rand_int_range(random, 2, 12);
		check_sort(random, g_rand_int_range(random, 1, 3000), &options);
	}
}

static void test_names_a_directory_that_it_cannot_use(void **state)
{
	g_autoptr(Sorter) sorter = sorter_new(&(struct sorter_options){ "/nonexistent", 4 });
	g_autoptr(Error) err = sorter_add(sorter, 1, (struct span){ (const uint8_t *)"entry", 5 });
	assert_true(err && strstr(err->message, "/nonexistent"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sorts_in_memory_without_a_directory),
		cmocka_unit_test(test_is_stable_at_any_batch_size_and_fan_in),
		cmocka_unit_test(test_names_a_directory_that_it_cannot_use),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
