/* The queue of queries, with one thread that plays them all, and the decode cache beside it. */
#include "tests/unit/unit.h"

#include "collector/store/budget.h"

enum {
	MIB = 1 << 20,
	POOL_MIB = 160, /* so the lanes have 10, 30 and 120 */
	QUERIES = LANE_WAITING_MAX + QUERY_THREADS_MAX + 1,
};

struct played {
	Ticket *ticket;
	Budget *budget;
	atomic_int starts;
};

static struct {
	struct memory_pool pool;
	QueryQueue *queue;
	struct played queries[QUERIES];
	unsigned count;
} rig;

static int set_up(void **state)
{
	memset(&rig, 0, sizeof(rig));
	rig.pool.size = (int64_t)POOL_MIB * MIB;
	rig.pool.cache = decode_cache_new(&rig.pool);
	rig.queue = query_queue_new(&rig.pool);
	return 0;
}

static void end(struct played *query)
{
	g_clear_pointer(&query->budget, budget_free);
	g_clear_pointer(&query->ticket, ticket_unref);
}

static int tear_down(void **state)
{
	for (unsigned i = 0; i < rig.count; i++)
		end(&rig.queries[i]);
	query_queue_free(rig.queue);
	decode_cache_free(rig.pool.cache);
	return rig.pool.used != 0;
}

static void count_start(void *query)
{
	((struct played *)query)->starts++;
}

/* NULL if it is refused. */
static struct played *arrive(void)
{
	struct played *query = &rig.queries[rig.count++];

	query->ticket = ticket_new(rig.queue, count_start, query);
	query->budget = budget_new_in_queue(query->ticket);
	return ticket_enqueue(query->ticket) ? query : NULL;
}

static bool charge(struct played *query, int64_t mib)
{
	g_autoptr(Error) err = budget_charge(query->budget, mib * MIB);

	assert_true(!err || err->code == ERROR_UNAVAILABLE);
	return !err;
}

static struct played *running_with(int64_t mib)
{
	struct played *query = arrive();

	assert_true(query->starts == 1 && charge(query, mib));
	return query;
}

static struct played *sending_with(int64_t mib)
{
	struct played *query = running_with(mib);

	assert_true(ticket_finish(query->ticket, 0));
	return query;
}

static void requeue(struct played *query)
{
	budget_release(query->budget, query->budget->used);
	assert_true(ticket_enqueue(query->ticket));
}

static struct played *waiting_for(int64_t mib)
{
	struct played *query = arrive();

	assert_false(charge(query, mib));
	requeue(query);
	return query;
}

static void an_older_query_takes_the_memory_of_a_younger(void **state)
{
	struct played *older = running_with(50);
	struct played *younger = running_with(50);

	assert_true(charge(older, 50));
	assert_false(charge(younger, 0));
	assert_false(ticket_finish(younger->ticket, 0));
	requeue(younger);
	assert_int_equal(younger->starts, 1);
	end(older);
	assert_int_equal(younger->starts, 2);
	assert_true(charge(younger, 120));
}

static void the_budgets_of_one_query_share_its_limit(void **state)
{
	struct played *query = running_with(100);
	g_autoptr(Budget) second = budget_new_in_queue(query->ticket);

	assert_ok(budget_charge(second, 20L * MIB));
	assert_fails(budget_charge(second, 1), ERROR_LIMIT, "--memory");
}

static void a_slow_download_holds_up_only_what_does_not_fit_beside_it(void **state)
{
	struct played *download = sending_with(70);
	struct played *large = waiting_for(100);
	struct played *passing = sending_with(40);

	assert_int_equal(large->starts, 1);

	/* From now on nothing may pass, or a chain of downloads could starve it. */
	end(download);

	struct played *late = running_with(40);
	assert_false(ticket_finish(late->ticket, 0));
	requeue(late);
	assert_true(large->starts == 1 && late->starts == 1);
	end(passing);
	assert_true(large->starts == 2 && late->starts == 1);
	end(large);
	assert_int_equal(late->starts, 2);
}

static void slow_clients_cannot_close_the_cheap_lanes(void **state)
{
	for (;;) {
		struct played *query = running_with(1);

		if (!ticket_finish(query->ticket, 0)) {
			requeue(query);
			break;
		}
	}
	assert_int_equal(rig.pool.used, (5 + 15 + 120) * MIB);
	running_with(15);
	running_with(4);
}

static void an_answer_that_has_begun_is_never_interrupted(void **state)
{
	struct played *older = running_with(60);
	struct played *download = sending_with(40);

	assert_true(charge(download, 40));
	assert_false(charge(older, 0));
}

static void a_hang_up_stops_a_query_that_runs(void **state)
{
	struct played *query = running_with(100);
	struct played *next = waiting_for(100);

	ticket_cancel(query->ticket);
	assert_fails(budget_check(query->budget), ERROR_UNAVAILABLE, "the client has gone");
	assert_false(ticket_finish(query->ticket, 0));
	requeue(query);
	assert_true(query->starts == 2 && ticket_is_cancelled(query->ticket));
	assert_int_equal(next->starts, 2);
}

/* As a deletion does, whose second run would find nothing. */
static void a_handler_that_never_checks_is_not_run_twice(void **state)
{
	struct played *oldest = running_with(0);
	struct played *download = sending_with(70);
	struct played *evicted = running_with(40);

	assert_true(charge(download, 40));
	budget_release(evicted->budget, 40L * MIB);
	assert_true(ticket_finish(evicted->ticket, 0));
	ticket_cancel(oldest->ticket);
	assert_true(ticket_finish(oldest->ticket, 0));
}

static void the_waiting_are_bounded_and_stopping_starts_them(void **state)
{
	while (arrive())
		assert_true(rig.count < QUERIES);
	assert_true(rig.count > LANE_WAITING_MAX);
	query_queue_stop(rig.queue);
	for (unsigned i = 0; i + 1 < rig.count; i++)
		assert_int_equal(rig.queries[i].starts, 1);
	assert_true(ticket_is_cancelled(rig.queries[LANE_WAITING_MAX / 2].ticket));
}

static struct error *decode_50_mib(void *calls, struct decoded *decoded)
{
	++*(int *)calls;
	*decoded = (struct decoded){ g_malloc(1), g_free, 50 * MIB };
	return NULL;
}

/* Returns how often it had to decode. */
static int use_entry(const char *key)
{
	g_autoptr(GPtrArray) keys = g_ptr_array_new();
	const struct decoded *decoded = NULL;
	unsigned place;
	int calls = 0;

	g_ptr_array_add(keys, (void *)key);
	assert_ok(decode_cache_get(rig.pool.cache, keys, decode_50_mib, &calls, &place, &decoded));
	decode_cache_release(decoded);
	return calls;
}

static void the_cache_gives_way_to_queries(void **state)
{
	assert_int_equal(use_entry("a") + use_entry("b"), 2);
	assert_int_equal(use_entry("a"), 0);
	assert_int_equal(use_entry("c"), 1);
	assert_true(decode_cache_peek(rig.pool.cache, "a") &&
		    !decode_cache_peek(rig.pool.cache, "b"));
	running_with(100);
	assert_int_equal(decode_cache_stats(rig.pool.cache).bytes, 0);
}

#define QUEUE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		QUEUE_TEST(an_older_query_takes_the_memory_of_a_younger),
		QUEUE_TEST(the_budgets_of_one_query_share_its_limit),
		QUEUE_TEST(a_slow_download_holds_up_only_what_does_not_fit_beside_it),
		QUEUE_TEST(slow_clients_cannot_close_the_cheap_lanes),
		QUEUE_TEST(an_answer_that_has_begun_is_never_interrupted),
		QUEUE_TEST(a_hang_up_stops_a_query_that_runs),
		QUEUE_TEST(a_handler_that_never_checks_is_not_run_twice),
		QUEUE_TEST(the_waiting_are_bounded_and_stopping_starts_them),
		QUEUE_TEST(the_cache_gives_way_to_queries),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
