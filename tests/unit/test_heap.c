#include "shared/heap.h"
#include "tests/unit/unit.h"

/* The model is an unordered array, which is searched for its least entry. */
static struct heap_entry take_least(GArray *model)
{
	const struct heap_entry *entries = &g_array_index(model, struct heap_entry, 0);
	unsigned least = 0;
	for (unsigned i = 1; i < model->len; i++)
		if (entries[i].key < entries[least].key ||
		    (entries[i].key == entries[least].key &&
		     entries[i].tie_break < entries[least].tie_break))
			least = i;
	struct heap_entry entry = entries[least];
	g_array_remove_index_fast(model, least);
	return entry;
}

static void check_top(const Heap *heap, struct heap_entry expected)
{
	struct heap_entry top = heap_top(heap);
	assert_int_equal(top.key, expected.key);
	assert_int_equal(top.tie_break, expected.tie_break);
	assert_ptr_equal(top.item, expected.item);
}

static void check_random_steps(GRand *random, int distinct_keys)
{
	static char items[2000];
	g_auto(Heap) heap = { 0 };
	g_autoptr(GArray) model = g_array_new(false, false, sizeof(struct heap_entry));

	for (unsigned step = 0; step < sizeof(items); step++) {
		/* Keys use the highest bit too. Tie-breaks are unique, and in no order. */
		struct heap_entry entry = {
			.key = UINT64_MAX / distinct_keys *
			       g_rand_int_range(random, 0, distinct_keys),
			.tie_break = (uint64_t)g_rand_int(random) << 32 | step,
			.item = &items[step],
		};
		int choice = heap.count ? g_rand_int_range(random, 0, 7) : 0;
		if (choice < 3) {
			heap_push(&heap, entry);
			g_array_append_val(model, entry);
		} else if (choice < 5) {
			check_top(&heap, take_least(model));
			heap_replace_top(&heap, entry);
			g_array_append_val(model, entry);
		} else {
			check_top(&heap, take_least(model));
			heap_pop(&heap);
		}
		assert_int_equal(heap.count, model->len);
	}
	for (; heap.count; heap_pop(&heap))
		check_top(&heap, take_least(model));
	assert_int_equal(model->len, 0);
}

static void test_orders_by_key_and_then_by_tie_break(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (int distinct_keys = 1; distinct_keys < 100000; distinct_keys *= 3)
		check_random_steps(random, distinct_keys);
}

static void test_signed_keys_keep_their_order(void **state)
{
	const int64_t values[] = { INT64_MIN, INT64_MIN + 1, -1, 0, 1, INT64_MAX - 1, INT64_MAX };
	for (size_t i = 1; i < G_N_ELEMENTS(values); i++)
		assert_true(heap_signed_key(values[i - 1]) < heap_signed_key(values[i]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_orders_by_key_and_then_by_tie_break),
		cmocka_unit_test(test_signed_keys_keep_their_order),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
