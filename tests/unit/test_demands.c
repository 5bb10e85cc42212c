#include "agent/orders/merge.h"
#include "tests/unit/unit.h"

#define ALL (REMOTE_SPEEDS | REMOTE_TRACEPOINTS | REMOTE_PROBES | REMOTE_HARDWARE | REMOTE_SOFTWARE)

static const struct kernel_support support = { .kernel_samples = true,
					       .cycles = true,
					       .max_frequency = 10000 };

/* groups is the JSON of an order's, with ' for ". */
static struct error *resolve(const char *own, unsigned allowed, const char *groups,
			     GPtrArray **demands)
{
	g_autoptr(GArray) requests = g_array_new(false, false, sizeof(struct event_request));
	g_array_append_val(requests, (struct event_request){ (char *)own });
	g_autoptr(GPtrArray) events = NULL;
	assert_ok(plan_list_events(&(struct plan_options){ .requests = requests }, &support,
				   &events));
	g_autofree char *text = g_strdelimit(g_strdup(groups), "'", '"');
	g_autoptr(json_t) list = json_loads(text, 0, NULL);
	g_autoptr(GArray) parsed = burst_groups_new();
	assert_ok(burst_groups_from_json(list, parsed));
	return demands_resolve(&(struct host_setup){ events, false, &support, allowed },
			       &(Order){ .groups = parsed }, demands);
}

static void expect_grant(const GPtrArray *merged, const GPtrArray *demands, const char *events,
			 const char *reason)
{
	struct grant grant = merge_describe(merged, demands, NULL, 2);
	assert_string_equal(grant.events, events);
	assert_string_equal(grant.reason ?: "", reason);
	grant_clear(&grant);
}

static void test_orders_meet_the_hosts_events(void **state)
{
	static const struct {
		const char *own;
		unsigned allowed;
		const char *groups, *events, *reason;
	} cases[] = {
		{ "cpu-clock,faults/period=1/,cs", REMOTE_SPEEDS, "[{'frequency':999}]",
		  "cpu-clock at 999 Hz, cs at 999 Hz", "" },
		{ "cpu-clock,cs", REMOTE_SPEEDS, "[{'frequency':999},{'events':['cs'],'period':5}]",
		  "cs at period 5, cpu-clock at 999 Hz", "" },
		{ "cpu-clock/freq=7/", REMOTE_SPEEDS, "[{'events':['cpu-clock/freq=7/']}]",
		  "cpu-clock/freq=7/ at 7 Hz", "" },
		{ "cpu-clock", REMOTE_SPEEDS, "[{'events':['cpu-clock/freq=7/']}]",
		  "cpu-clock at 7 Hz", "cpu-clock stands for cpu-clock/freq=7/ on this host" },
		{ "cpu-clock", REMOTE_SPEEDS, "[{'frequency':1000000}]", "cpu-clock at 10000 Hz",
		  "" },
		{ "cpu-clock", REMOTE_SPEEDS, "[{'period':1}]", "cpu-clock at period 100000", "" },
		{ "cpu-clock:u", REMOTE_SPEEDS, "[{'events':['task-clock'],'frequency':5}]",
		  "cpu-clock:u at 5 Hz", "cpu-clock:u stands for task-clock on this host" },
		{ "cycles:u", REMOTE_SPEEDS, "[{'events':['cpu-clock'],'frequency':5}]",
		  "cpu-clock:u at 5 Hz", "" },
		{ "cycles", REMOTE_SPEEDS, "[{'events':['cpu-cycles'],'frequency':5}]",
		  "cycles at 5 Hz", "cycles stands for cpu-cycles on this host" },
		{ "cpu-clock", REMOTE_SPEEDS, "[{'events':['cycles:P'],'frequency':5}]",
		  "cpu-clock at 5 Hz",
		  "cpu-clock stands for cycles:P, since this host lacks --allow-remote hardware" },
		{ "cpu-clock", ALL, "[{'events':['cycles'],'frequency':5}]", "cycles at 5 Hz", "" },
		{ "cs/period=1/", REMOTE_SPEEDS, "[{'frequency':5}]", "cpu-clock at 5 Hz", "" },
		{ "cs/period=1,name=s/", REMOTE_SPEEDS, "[{'events':['s'],'period':9}]",
		  "s at period 1", "s keeps period 1, as the host has it" },
		{ "cs/period=1,name=s/", ALL, "[{'events':['s'],'period':9}]", "s at period 9",
		  "" },
		{ "{cpu-clock,cs}:S", REMOTE_SPEEDS, "[{'frequency':5}]", "cpu-clock at 5 Hz", "" },
		{ "cpu-clock:u", ALL, "[{'events':['{cs,faults}:S','migrations/period=3/']}]",
		  "cs at 99 Hz, faults at 99 Hz, migrations/period=3/u at period 3", "" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GPtrArray) demands = NULL;
		g_autoptr(GPtrArray) merged = demands_new();
		assert_ok(resolve(cases[i].own, cases[i].allowed, cases[i].groups, &demands));
		merge_add_demands(merged, demands, false);
		expect_grant(merged, demands, cases[i].events, cases[i].reason);
	}
}

static void test_braces_keep_to_the_hosts_modes(void **state)
{
	g_autoptr(GPtrArray) demands = NULL;
	assert_ok(resolve("cpu-clock:u", ALL, "[{'events':['{cs,faults}:S','{migrations}']}]",
			  &demands));
	assert_string_equal(((Demand *)demands->pdata[0])->text, "{cs,faults}:Su");
	assert_string_equal(((Demand *)demands->pdata[1])->text, "{migrations}:u");
}

static void test_the_host_has_the_last_word(void **state)
{
	static const struct {
		unsigned allowed;
		const char *event, *words;
	} cases[] = {
		{ REMOTE_SPEEDS, "sched:sched_switch", "--allow-remote tracepoints" },
		{ REMOTE_SPEEDS, "uprobe:libc:malloc", "--allow-remote probes" },
		{ REMOTE_SPEEDS, "page-faults", "--allow-remote software" },
		{ REMOTE_SPEEDS, "{migrations,page-faults}", "--allow-remote software" },
		{ REMOTE_SPEEDS, "instructions", "--allow-remote hardware" },
		{ ALL & ~REMOTE_PROBES, "latency:libc:malloc", "--allow-remote probes" },
		{ REMOTE_NONE, "cpu-clock", "--allow-remote none" },
		{ ALL, "cpu-clock:k", "user space alone" },
		{ ALL, "cs:uh", "user space alone" },
		{ ALL, "{cs,faults}:k", "user space alone" },
		{ ALL, "cycles:G", "guests" },
		{ ALL, "{cs,faults}:D", "take the PMU" },
		{ ALL, "..:events", "plain name" },
		{ ALL, "sched:.", "plain name" },
		{ ALL, "../config=1/", "plain name" },
		{ ALL, "cpu/../", "plain name" },
		{ ALL, "software/config=10/", "cannot be ordered" },
		{ ALL, "dummy", "cannot be ordered" },
		{ ALL, "cs/name=cpu-clock/", "cannot give an event the name" },
		{ ALL, "cs/name=offcpu-time/", "cannot give an event the name" },
		{ ALL, "uprobe:./app:main", "whole path" },
		{ ALL, "uprobe:/usr/lib/../bin/app:main", "whole path" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *groups = g_strdup_printf("[{'events':['%s']}]", cases[i].event);
		GPtrArray *demands = NULL;
		assert_fails(resolve("cpu-clock:u", cases[i].allowed, groups, &demands),
			     ERROR_DENIED, cases[i].words);
	}
	GPtrArray *demands = NULL;
	assert_fails(resolve("cpu-clock", ALL, "[{'events':['{task-clock,cs}']}]", &demands),
		     ERROR_CONFLICT, "outside braces");
	assert_fails(resolve("cpu-clock", ALL, "[{'events':['cs/stack-size=65528/']}]", &demands),
		     ERROR_USAGE, "unknown term");
}

static void test_a_timed_burst_goes_first_and_then_the_higher_speed(void **state)
{
	static const char *const groups[] = { "[{'frequency':900}]", "[{'frequency':200}]",
					      "[{'period':4000000}]", "[{'frequency':100}]" };
	g_autoptr(GPtrArray) merged = demands_new();
	g_autoptr(GPtrArray) rule = NULL;
	assert_ok(resolve("cpu-clock", REMOTE_SPEEDS, groups[0], &rule));
	merge_add_demands(merged, rule, true);
	for (size_t i = 1; i < G_N_ELEMENTS(groups); i++) {
		g_autoptr(GPtrArray) timed = NULL;
		assert_ok(resolve("cpu-clock", REMOTE_SPEEDS, groups[i], &timed));
		merge_add_demands(merged, timed, false);
	}
	merge_add_demands(merged, rule, true);
	expect_grant(merged, rule, "cpu-clock at period 4000000",
		     "another burst asks for cpu-clock at period 4000000");
}

static void test_kinds_have_many_spellings(void **state)
{
	unsigned allowed = 0;
	assert_ok(policy_parse_kinds("Tracepoint, PROBES", &allowed));
	assert_int_equal(allowed, REMOTE_SPEEDS | REMOTE_TRACEPOINTS | REMOTE_PROBES);
	assert_ok(policy_parse_kinds("counters", &allowed));
	assert_int_equal(allowed, ALL);
	assert_fails(policy_parse_kinds("", &allowed), ERROR_USAGE, "unknown kind");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_orders_meet_the_hosts_events),
		cmocka_unit_test(test_braces_keep_to_the_hosts_modes),
		cmocka_unit_test(test_the_host_has_the_last_word),
		cmocka_unit_test(test_a_timed_burst_goes_first_and_then_the_higher_speed),
		cmocka_unit_test(test_kinds_have_many_spellings),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
