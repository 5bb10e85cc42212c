#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "agent/delivery/backoff.h"
#include "shared/units.h"

#define START (100 * NS_PER_SECOND)

/* Fails at every try, each of which asks for a pause or not, and says how long that went on. */
static uint64_t time_to_give_up(struct backoff *backoff, uint64_t pause)
{
	uint64_t now = START;
	for (; now < 3 * START; now = backoff->retry_at) {
		backoff_fail(backoff, now, pause ? now + pause : 0);
		assert_true(backoff->retry_at >= now + pause);
		if (backoff->given_up)
			break;
	}
	return now - START;
}

static void a_fleet_spreads_out(void **state)
{
	unsigned busiest = 0;
	unsigned in_second[11] = { 0 };
	for (int agent = 0; agent < 1000; agent++) {
		struct backoff backoff = { .collectors = 1 };
		for (int i = 0; i < 100; i++)
			backoff_fail(&backoff, START, 0);
		assert_false(backoff.given_up);
		assert_in_range(backoff.retry_at - START, 5 * NS_PER_SECOND, 10 * NS_PER_SECOND);
		unsigned count = ++in_second[(backoff.retry_at - START) / NS_PER_SECOND];
		busiest = MAX(busiest, count);
	}
	assert_in_range(busiest, 200, 260);
}

static void every_collector_is_tried_before_a_pause(void **state)
{
	struct backoff backoff = { .collectors = 3 };
	for (int i = 1; i <= 6; i++) {
		backoff_fail(&backoff, START, 0);
		assert_int_equal(backoff.retry_at > START, i % 3 == 0);
	}
}

static void a_hurry_ends_within_seconds(void **state)
{
	struct backoff backoff = { .collectors = 1, .hurried = true };
	assert_in_range(time_to_give_up(&backoff, 0), 4 * NS_PER_SECOND, 5 * NS_PER_SECOND);
	backoff_reset(&backoff);
	assert_in_range(time_to_give_up(&backoff, 2 * NS_PER_SECOND), 13 * NS_PER_SECOND,
			16 * NS_PER_SECOND);
	backoff_reset(&backoff);
	assert_int_equal(time_to_give_up(&backoff, 60 * NS_PER_SECOND), 0);
	backoff_reset(&backoff);
	backoff.catching_up = true;
	assert_in_range(time_to_give_up(&backoff, NS_PER_SECOND), 118 * NS_PER_SECOND,
			121 * NS_PER_SECOND);
}

int main(void)
{
	g_random_set_seed(1);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_fleet_spreads_out),
		cmocka_unit_test(every_collector_is_tried_before_a_pause),
		cmocka_unit_test(a_hurry_ends_within_seconds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
