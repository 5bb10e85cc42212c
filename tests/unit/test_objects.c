#include "tests/unit/unit.h"

#include "collector/store/data_directory.h"
#include "collector/store/store.h"
#include "shared/files.h"

enum {
	OBJECT_SIZE = 600001 /* a few buffers of a copy, and a bit */
};

static struct error *add_size(void *total, const char *name, uint64_t size, int64_t written_ns)
{
	assert_true(g_str_has_prefix(name, "packs/"));
	*(uint64_t *)total += size;
	return NULL;
}

static uint64_t size_of_packs(Objects *objects)
{
	uint64_t total = 0;
	assert_ok(objects_list(objects, "packs", add_size, &total));
	return total;
}

static void test_the_life_of_an_object(void **state)
{
	char *directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	g_autoptr(Objects) objects = NULL;
	assert_ok(objects_open_directory(directory, &objects));
	assert_int_equal(size_of_packs(objects), 0);

	g_autofree uint8_t *content = g_malloc(OBJECT_SIZE);
	for (size_t i = 0; i < OBJECT_SIZE; i++)
		content[i] = (uint8_t)(i % 251);
	const struct span parts[] = { { content, 5 }, { content + 5, OBJECT_SIZE - 5 } };
	g_autofree char *first = objects_new_name("packs");
	g_autofree char *second = objects_new_name("packs");
	assert_ok(objects_put(objects, first, parts, G_N_ELEMENTS(parts)));

	g_auto(Fd) held = -1;
	g_auto(Fd) copy = -1;
	assert_ok(objects_open(objects, first, &held));
	assert_ok(objects_delete(objects, first));
	assert_ok(objects_delete(objects, first));
	assert_fails(objects_open(objects, first, &copy), ERROR_NOT_FOUND, first);
	assert_ok(objects_put_file(objects, second, held));
	assert_int_equal(size_of_packs(objects), OBJECT_SIZE);

	g_autofree uint8_t *read_back = g_malloc(OBJECT_SIZE);
	assert_ok(objects_open(objects, second, &copy));
	assert_ok(fd_read_at(copy, 0, read_back, OBJECT_SIZE, second));
	assert_memory_equal(read_back, content, OBJECT_SIZE);

	assert_fails(objects_delete(objects, "packs/../../x"), ERROR_INVALID, "not the name");
	assert_int_equal(unit_remove_directory(directory), 0);
}

static void test_writes_under_way_count_towards_max_disk(void **state)
{
	char *directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	const struct store_options options = { directory, .max_disk = 10 << 20 };
	DataDirectory *data = NULL;
	Store *store = NULL;
	assert_ok(data_directory_open(directory, DATA_CREATE, NULL, &data));
	assert_ok(store_open(data->catalog, data->objects, &options, &store));

	Reservation first = { store, SPACE_PACK }, second = { store, SPACE_SYMBOLS };
	assert_fails(reservation_grow(&first, 11 << 20, 0), ERROR_NO_SPACE, "--max-disk");
	assert_ok(reservation_grow(&first, 6 << 20, 0));
	assert_fails(reservation_grow(&second, 6 << 20, 0), ERROR_UNAVAILABLE, "making room");
	reservation_clear(&first);
	assert_ok(reservation_grow(&second, 6 << 20, 0));
	reservation_clear(&second);

	store_free(store);
	data_directory_free(data);
	assert_int_equal(unit_remove_directory(directory), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_life_of_an_object),
		cmocka_unit_test(test_writes_under_way_count_towards_max_disk),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
