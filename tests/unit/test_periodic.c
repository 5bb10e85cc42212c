/* Times are checked only from below, so a busy machine cannot fail these tests. */
#include <stdatomic.h>
#include <stdbool.h>

#include "shared/periodic.h"
#include "tests/unit/unit.h"

enum {
	SHORT_US = 20 * 1000
};

/* A thread whose steps announce themselves, and return only when the test lets them. */
struct rig {
	Periodic *periodic;
	GAsyncQueue *begun, *may_return;
	int64_t wait_us; /* what the running step returns */
	atomic_uint steps, returned;
};

static int64_t step(void *context)
{
	struct rig *rig = context;

	rig->steps++;
	g_async_queue_push(rig->begun, rig);
	g_async_queue_pop(rig->may_return);
	int64_t wait_us = rig->wait_us;
	rig->returned++;
	return wait_us;
}

static void start(struct rig *rig, int64_t first_wait_us)
{
	*rig = (struct rig){ .begun = g_async_queue_new(), .may_return = g_async_queue_new() };
	periodic_start(&(struct periodic_options){ "test", step, rig, first_wait_us },
		       &rig->periodic);
}

static void await_step(struct rig *rig)
{
	g_async_queue_pop(rig->begun);
}

static void end_step(struct rig *rig, int64_t wait_us)
{
	rig->wait_us = wait_us;
	g_async_queue_push(rig->may_return, rig);
}

static void finish_after(struct rig *rig, unsigned steps)
{
	g_usleep(SHORT_US);
	assert_int_equal(rig->steps, steps);
	periodic_free(rig->periodic);
	assert_int_equal(rig->returned, steps);
	g_async_queue_unref(rig->begun);
	g_async_queue_unref(rig->may_return);
}

static void each_step_says_how_long_to_wait(void **state)
{
	struct rig rig;
	int64_t since = g_get_monotonic_time();

	start(&rig, SHORT_US);
	await_step(&rig);
	assert_true(g_get_monotonic_time() - since >= SHORT_US);
	since = g_get_monotonic_time();
	end_step(&rig, 3 * (int64_t)SHORT_US);
	await_step(&rig);
	assert_true(g_get_monotonic_time() - since >= 3 * (int64_t)SHORT_US);
	end_step(&rig, PERIODIC_UNTIL_WOKEN);
	finish_after(&rig, 2);
}

static void a_wake_up_shortens_the_wait_and_never_prolongs_it(void **state)
{
	struct rig rig;

	start(&rig, PERIODIC_UNTIL_WOKEN);
	int64_t since = g_get_monotonic_time();
	periodic_wake_within(rig.periodic, SHORT_US);
	periodic_wake_within(rig.periodic, G_TIME_SPAN_HOUR);
	await_step(&rig);
	assert_true(g_get_monotonic_time() - since >= SHORT_US);
	end_step(&rig, G_TIME_SPAN_HOUR);
	finish_after(&rig, 1);
}

static void wake_ups_during_a_step_cause_one_more(void **state)
{
	struct rig rig;

	start(&rig, 0);
	await_step(&rig);
	periodic_wake(rig.periodic);
	periodic_wake(rig.periodic);
	end_step(&rig, PERIODIC_UNTIL_WOKEN);
	await_step(&rig);
	end_step(&rig, PERIODIC_UNTIL_WOKEN);
	finish_after(&rig, 2);
}

static void no_step_begins_after_a_stop(void **state)
{
	struct rig rig;

	start(&rig, 0);
	await_step(&rig);
	periodic_stop(rig.periodic);
	periodic_wake(rig.periodic);
	end_step(&rig, 0);
	finish_after(&rig, 1);
}

static int64_t wake_self_and_linger(void *context)
{
	struct rig *rig = context;

	periodic_wake(rig->periodic);
	if (++rig->steps == 2)
		g_async_queue_push(rig->begun, rig);
	g_usleep(SHORT_US);
	rig->returned++;
	return PERIODIC_UNTIL_WOKEN;
}

static void freeing_waits_for_a_step_that_woke_itself(void **state)
{
	struct rig rig = { .begun = g_async_queue_new() };

	periodic_start(&(struct periodic_options){ "test", wake_self_and_linger, &rig },
		       &rig.periodic);
	await_step(&rig);
	periodic_free(rig.periodic);
	assert_int_equal(rig.returned, rig.steps);
	g_async_queue_unref(rig.begun);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_step_says_how_long_to_wait),
		cmocka_unit_test(a_wake_up_shortens_the_wait_and_never_prolongs_it),
		cmocka_unit_test(wake_ups_during_a_step_cause_one_more),
		cmocka_unit_test(no_step_begins_after_a_stop),
		cmocka_unit_test(freeing_waits_for_a_step_that_woke_itself),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
