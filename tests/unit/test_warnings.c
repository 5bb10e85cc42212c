/* A query warns of filters that match nothing, of what it leaves out, and of poor samples. */
#include "collector/query/warnings.h"
#include "shared/units.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

static int record_fleet(void **state)
{
	QueryRig *rig = query_rig_new();

	QUERY_RIG_RECORD(rig, "web-1", "east", { 100, "a", .comm = "nginx" });
	QUERY_RIG_RECORD(rig, "web-2", "west", { 100, "a", .comm = "cron" });
	*state = rig;
	return 0;
}

static int free_rig(void **state)
{
	query_rig_free(*state);
	return 0;
}

/* Takes warnings. There must be exactly one with these words, or none if words is NULL. */
static void assert_warns(GPtrArray *warnings, const char *words)
{
	if (warnings->len != (words != NULL) || (words && !strstr(warnings->pdata[0], words)))
		fail_msg("expected '%s', got %u warnings: %s", words ?: "", warnings->len,
			 warnings->len ? (char *)warnings->pdata[0] : "");
	g_ptr_array_unref(warnings);
}

static void each_mistake_gets_one_warning(void **state)
{
	static const struct {
		struct rig_selection selection;
		const char *words;
	} cases[] = {
		{ { .match = "zone='east',comm='nginx'" }, NULL },
		{ { .match = "zone!='staging'" }, NULL },
		{ { .match = "zone!=''" }, NULL },
		{ { .match = "zome='east'", .host = "db", .event = "cycle" },
		  "no host has the label 'zome' in this time: did you mean 'zone'?" },
		{ { .match = "cgruop!='/'" }, "leaves nothing out: did you mean 'cgroup'?" },
		{ { .match = "symbol='main'" }, "focus selects samples by their frames' names" },
		{ { .match = "language='native'" }, NULL },
		{ { .match = "language!='java'" }, NULL },
		{ { .match = "langage='java'" }, "did you mean 'language'?" },
		{ { .match = "language='Python'" }, "did you mean 'python'?" },
		{ { .match = "language!='pyton'" }, "leaves nothing out: did you mean 'python'?" },
		{ { .match = "language='haskell'" }, "labels/language/values lists the languages" },
		{ { .match = "language='java'" }, "the filters take none of the 2 samples" },
		{ { .match = "zone='easy'" }, "did you mean 'east'?" },
		{ { .match = "host=~'web'" }, "must match the whole value" },
		{ { .match = "host='web-*'" }, "a regular expression takes =~" },
		{ { .match = "unit!='nginx'" }, "a unit has its kind in its name" },
		{ { .match = "pid!='1,2'" }, "the value must be one number" },
		{ { .match = "comm='bash'" }, "the filters take none of the 2 samples" },
		{ { .match = "comm='sixteen-bytes-xx'" }, "cuts a command's name at 15 bytes" },
		{ { .focus = "nothing" }, "focus is a regular expression" },
		{ { .host = "db" }, "the selection has no host 'db'" },
		{ { .event = "cycle" }, "no event 'cycle': did you mean 'cycles'?" },
		{ { .from_ns = 60 * NS_PER_SECOND }, "no host has data since" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(Query) query = query_rig_open(*state, cases[i].selection);

		assert_ok(query_sum(query, &(struct query_options){ 0 }));
		assert_warns(query_warnings(query), cases[i].words);
	}
}

/* Fills in what the scan leaves out, with no damaged object or symbol file. */
static GPtrArray *warnings_of(QueryRig *rig, struct scan_summary scan)
{
	g_autoptr(Query) query = query_rig_open(rig, (struct rig_selection){ 0 });
	g_autoptr(GHashTable) damaged = damage_table_new();
	g_autoptr(GPtrArray) of_symbols = g_ptr_array_new();

	scan.damaged = damaged;
	scan.symbol_warnings = of_symbols;
	return warnings_of_scan(query->plan, &scan);
}

static GPtrArray *warnings_of_cuts(QueryRig *rig, uint64_t selected, uint64_t by_pointers,
				   uint64_t by_depth)
{
	struct scan_summary scan = { .selected_samples = selected };

	scan.cuts[CUT_NO_FRAME_POINTER] = (struct cut_summary){ by_pointers, "nginx", by_pointers };
	scan.cuts[CUT_TOO_DEEP] = (struct cut_summary){ by_depth, "gcc", 1 };
	return warnings_of(rig, scan);
}

static void cut_stacks_must_be_many_in_number_and_in_share(void **state)
{
	assert_warns(warnings_of_cuts(*state, 100, 10, 0),
		     "10% of the stacks end early and lack callers, all in 'nginx'");
	assert_warns(warnings_of_cuts(*state, 101, 10, 0), NULL);
	assert_warns(warnings_of_cuts(*state, 9, 9, 0), NULL);
	assert_warns(warnings_of_cuts(*state, 100, 2, 8),
		     "8% of the stacks end early and lack callers, most often in 'gcc'");

	g_autoptr(GPtrArray) both = warnings_of_cuts(*state, 100, 5, 15);
	assert_int_equal(both->len, 2);
}

static void unsampled_time_must_exceed_four_periods_and_two_percent(void **state)
{
	static const struct {
		uint64_t sampled_ms, unsampled_ms;
		const char *words;
	} cases[] = {
		{ 0, 40, NULL },
		{ 0, 41, "0.041 s of CPU time has no samples of 'cpu-clock'" },
		{ 9800, 200, NULL },
		{ 9800, 201, "0.201 s of CPU time" },
	};
	struct plan_event clock = { "cpu-clock", "cpu-clock", .by_frequency = true, .speed = 100 };

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct scanned_event event = { &clock, .period = cases[i].sampled_ms * NS_PER_MS,
					       .unsampled_ns = cases[i].unsampled_ms * NS_PER_MS };

		assert_warns(warnings_of(*state, (struct scan_summary){ .events = &event,
									.event_count = 1 }),
			     cases[i].words);
	}
}

static void expiry_comes_first_and_the_rest_is_sorted(void **state)
{
	g_autoptr(Query) query = query_rig_open(*state, (struct rig_selection){ .host = "db" });

	assert_ok(query_sum(query, &(struct query_options){ 0 }));
	query->plan->expiry->spans[EXPIRED_WHOLLY].has_unknown_host = true;
	query->plan->expiry->spans[EXPIRED_WHOLLY].start_ns = 0;
	query->plan->expiry->spans[EXPIRED_WHOLLY].end_ns = 0;
	g_hash_table_insert(query->damaged, g_strdup("a-pack"), g_strdup("it is too short"));

	g_autoptr(GPtrArray) warnings = query_warnings(query);
	assert_int_equal(warnings->len, 3);
	assert_true(g_str_has_prefix(warnings->pdata[0], "retention may have removed samples"));
	assert_string_equal(warnings->pdata[1],
			    "a-pack is damaged, and samples in it are left out: it is too short");
	assert_non_null(strstr(warnings->pdata[2], "no host 'db'"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_mistake_gets_one_warning),
		cmocka_unit_test(cut_stacks_must_be_many_in_number_and_in_share),
		cmocka_unit_test(unsampled_time_must_exceed_four_periods_and_two_percent),
		cmocka_unit_test(expiry_comes_first_and_the_rest_is_sorted),
	};
	return cmocka_run_group_tests(tests, record_fleet, free_rig);
}
