/* The meter and the budget steer a simulated host, whose true costs the test computes itself. */
#include "agent/orders/budget.h"
#include "agent/orders/meter.h"
#include "tests/unit/unit.h"

#define TICK 8e-6
#define SAMPLE 8e-6
#define HIT 0.7e-6
#define SWITCH 1.5e-6
#define BUDGET 0.04

enum {
	CLOCK,
	CALLS,
	WAITS,
	DEMANDS,
};

struct host {
	struct meter meter;
	struct budget budget;
	GPtrArray *demands;
	double busy_cpus, calls, switches, agent_per_sample;
	uint64_t now;
	unsigned changes;
	double cost; /* in the last second */
};

static Demand *demand_at(const struct host *host, unsigned index)
{
	return host->demands->pdata[index];
}

static struct host start_host(uint64_t frequency, double busy_cpus)
{
	struct host host = { { 2, true, true, TICK, .agent_cpus = -1 },
			     budget_make(BUDGET),
			     demands_new(),
			     busy_cpus,
			     .agent_per_sample = 3e-6,
			     .now = 1 };
	demands_add_copy(host.demands,
			 &(Demand){ "cpu-clock", .kind = DEMAND_CLOCK, .own = { true, 99 },
				    .asked = { true, frequency } });
	demands_add_copy(host.demands,
			 &(Demand){ "calls", .kind = DEMAND_TRACEPOINT, .asked = { false, 1 } });
	demands_add_copy(host.demands,
			 &(Demand){ "waits", .kind = DEMAND_OFFCPU, .asked = { false, 1 } });
	meter_predict(&host.meter, host.demands, busy_cpus);
	budget_allot(&host.budget, host.demands, host.now);
	return host;
}

static void run_second(struct host *host, double agent_peak)
{
	double hertz = (double)demand_at(host, CLOCK)->granted.value;
	double calls = demand_at(host, CALLS)->stopped_at ? 0 : host->calls;
	double switches = demand_at(host, WAITS)->stopped_at ? 0 : host->switches;
	struct event_activity events[DEMANDS] = {
		[CLOCK] = { hertz * host->busy_cpus, host->busy_cpus * NS_PER_SECOND },
		[CALLS] = { calls / (double)demand_at(host, CALLS)->granted.value, calls },
		[WAITS] = { MIN(switches, 200), 0, switches },
	};
	double samples = events[CLOCK].samples + events[CALLS].samples + events[WAITS].samples;
	host->cost = (hertz - 99) * 2 * TICK +
		     (samples - 99 * host->busy_cpus) * (SAMPLE + host->agent_per_sample) +
		     calls * HIT + switches * SWITCH;
	host->now += NS_PER_SECOND;
	meter_measure(&host->meter, host->demands,
		      &(struct interval){ 1, samples * host->agent_per_sample + agent_peak, samples,
					  events });
	if (budget_review(&host->budget, host->demands, 1, host->now)) {
		host->changes++;
		host->meter.agent_cpus = -1;
	}
}

static void run_seconds(struct host *host, unsigned seconds)
{
	while (seconds--)
		run_second(host, 0);
}

static void test_an_ordinary_burst_runs_as_asked_through_a_peak(void **state)
{
	struct host host = start_host(999, 1);
	host.switches = 1000;
	run_second(&host, 0.5);
	run_seconds(&host, 5);
	run_second(&host, 0.5);
	run_seconds(&host, 30);
	assert_int_equal(demand_at(&host, CLOCK)->granted.value, 999);
	assert_int_equal(host.changes, 0);
	g_ptr_array_unref(host.demands);
}

static void test_a_frequency_is_lowered_before_it_runs(void **state)
{
	struct host host = start_host(10000, 2);
	run_second(&host, 0);
	assert_true(host.cost > BUDGET / 2 && host.cost <= BUDGET);
	run_seconds(&host, 60);
	assert_int_equal(host.changes, 0);
	g_ptr_array_unref(host.demands);
}

static void test_a_costly_agent_lowers_it_but_never_below_the_hosts(void **state)
{
	struct host host = start_host(999, 2);
	host.agent_per_sample = 100e-6;
	run_seconds(&host, 4);
	assert_true(host.cost > BUDGET / 2 && host.cost <= BUDGET);
	host.budget = budget_make(1e-9);
	run_seconds(&host, 4);
	assert_int_equal(demand_at(&host, CLOCK)->granted.value, 99);
	g_ptr_array_unref(host.demands);
}

static void test_a_flood_is_thinned_and_spares_what_is_cheap(void **state)
{
	struct host host = start_host(299, 1);
	host.calls = 20000;
	run_seconds(&host, 2);
	assert_true(host.cost > BUDGET / 2 && host.cost <= BUDGET);
	assert_int_equal(demand_at(&host, CLOCK)->granted.value, 299);
	assert_true(demand_at(&host, CALLS)->granted.value > 5);
	host.calls = 100;
	run_seconds(&host, 12);
	assert_int_equal(demand_at(&host, CALLS)->granted.value, 1);
	assert_int_equal(host.changes, 2);
	g_ptr_array_unref(host.demands);
}

static void test_what_no_speed_can_lower_is_stopped_and_tried_later(void **state)
{
	struct host host = start_host(999, 1);
	host.switches = 100000;
	run_seconds(&host, 2);
	assert_true(demand_at(&host, WAITS)->stopped_at && host.cost <= BUDGET);
	assert_int_equal(demand_at(&host, CLOCK)->granted.value, 999);
	host.switches = 100;
	run_seconds(&host, 500);
	assert_true(demand_at(&host, WAITS)->stopped_at);
	run_seconds(&host, 110);
	assert_false(demand_at(&host, WAITS)->stopped_at);
	g_ptr_array_unref(host.demands);
}

static void test_a_load_that_comes_and_goes_starts_few_streams(void **state)
{
	struct host host = start_host(299, 1);
	host.switches = 100000;
	unsigned before_last_day = 0;
	for (unsigned minute = 0; minute < 4 * 24 * 60; minute++) {
		before_last_day = minute < 3 * 24 * 60 ? host.changes : before_last_day;
		host.calls = minute % 2 ? 10 : 20000;
		run_seconds(&host, 60);
	}
	assert_in_range(host.changes, 4, 30);
	assert_in_range(host.changes - before_last_day, 1, 4);
	g_ptr_array_unref(host.demands);
}

static void test_any_load_settles_within_the_budget(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(16);
	for (int round = 0; round < 300; round++) {
		struct host host = start_host(g_rand_int_range(random, 100, 20000),
					      g_rand_double_range(random, 0.01, 2));
		host.calls = 1 << g_rand_int_range(random, 0, 22);
		host.switches = 1 << g_rand_int_range(random, 0, 18);
		host.agent_per_sample = g_rand_double_range(random, 1e-6, 50e-6);
		run_seconds(&host, 60);
		assert_true(host.cost <= BUDGET * 1.02 && host.changes <= 5);
		assert_true(demand_at(&host, CLOCK)->granted.value >= 99);
		g_ptr_array_unref(host.demands);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_ordinary_burst_runs_as_asked_through_a_peak),
		cmocka_unit_test(test_a_frequency_is_lowered_before_it_runs),
		cmocka_unit_test(test_a_costly_agent_lowers_it_but_never_below_the_hosts),
		cmocka_unit_test(test_a_flood_is_thinned_and_spares_what_is_cheap),
		cmocka_unit_test(test_what_no_speed_can_lower_is_stopped_and_tried_later),
		cmocka_unit_test(test_a_load_that_comes_and_goes_starts_few_streams),
		cmocka_unit_test(test_any_load_settles_within_the_budget),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
