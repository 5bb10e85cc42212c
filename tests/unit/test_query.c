/* The query engine gives the expected answers for small sets of known samples. */
#include <inttypes.h>

#include "collector/query/exec/buckets.h"
#include "collector/query/results/diff.h"
#include "collector/query/results/labels.h"
#include "collector/query/results/tracks.h"
#include "collector/query/results/tree_view.h"
#include "collector/query/results/unnamed_frames.h"
#include "shared/units.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

#define SELECT(...) ((struct rig_selection){ __VA_ARGS__ })
#define ALL SELECT(0)

#define CONTAINER "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD "11111111-2222-3333-4444-555555555555"

/* Each test runs twice. Its state says whether it reads segments or packs. */
static void settle(QueryRig *rig, void **state)
{
	if (*state)
		query_rig_compact(rig);
}

static QueryRig *rig_with_symbols(void)
{
	QueryRig *rig = query_rig_new();

	query_rig_add_symbols(rig, "app");
	query_rig_add_symbols(rig, "lib.so");
	return rig;
}

/* The periods are powers of 2, so a sum of them tells which samples were taken. */
static QueryRig *small_fleet(void **state)
{
	QueryRig *rig = rig_with_symbols();

	QUERY_RIG_RECORD(rig, "web-1", "east",
			 { 100, "ab", 1, "nginx", 10, 10, 0, "/system.slice/nginx.service" },
			 { 900, "abC", 2, "worker", 10, 11, 1, "/system.slice/nginx.service" },
			 { 1000, "ad", 4, "cron", 20, 20, 1 },
			 { 2500, "ab", 64, "cron", 20, 20, 1, .event = 1 });
	QUERY_RIG_RECORD(rig, "web-2", "west",
			 { 200, "ab", 8, "nginx", 10, 10, 2, "/kubepods/pod" POD "/" CONTAINER });
	QUERY_RIG_RECORD(rig, "db", "east", { 3200, "eC", 16, "postgres", 30, 30, 0 });
	settle(rig, state);
	return rig;
}

static uint64_t period_of(QueryRig *rig, struct rig_selection selection)
{
	g_autoptr(Query) query = query_rig_open(rig, selection);

	assert_ok(query_sum(query, &(struct query_options){ 0 }));
	return query_total(query).taken.period;
}

/* "VALUE... SELF/TOTAL" for each row. */
static char *rows_text(const struct report *report)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < report->rows->len; i++) {
		const struct report_row *row = report_row_at(report, i);

		g_string_append(text, i ? ", " : "");
		for (unsigned key = 0; key < report->key_count; key++)
			g_string_append_printf(text, "%s ", report_value(report, row, key));
		g_string_append_printf(text, "%" PRIu64 "/%" PRIu64, row->self.period, row->total);
	}
	return g_string_free(text, false);
}

static void assert_report(QueryRig *rig, struct rig_selection selection, const char *by,
			  const char *expected)
{
	g_autoptr(Report) report = NULL;

	assert_ok(report_make(query_rig_open(rig, selection), by, 0, &report));

	g_autofree char *text = rows_text(report);
	assert_string_equal(text, expected);
}

static void every_kind_of_key_filters(void **state)
{
	static const struct {
		const char *match;
		uint64_t period;
	} cases[] = {
		{ "host=\"db\"", 16 },
		{ "zone=\"east\"", 1 + 2 + 4 + 16 },
		{ "rack=\"\"", 31 },
		{ "comm=\"nginx\"", 1 + 8 },
		{ "comm!=\"nginx\"", 2 + 4 + 16 },
		{ "comm=~\".*r.*\"", 2 + 4 + 16 },
		{ "comm=~\"r\"", 0 },
		{ "comm!~\"c.*|p.*\"", 1 + 2 + 8 },
		{ "pid=\"10\"", 1 + 2 + 8 },
		{ "tid=\"11\"", 2 },
		{ "cpu=\"1\"", 2 + 4 },
		{ "cgroup=\"/\"", 4 + 16 },
		{ "unit=\"nginx.service\"", 1 + 2 },
		{ "container=\"" CONTAINER "\"", 8 },
		{ "pod=\"" POD "\"", 8 },
		{ "zone=\"east\",pid=\"10\",cpu!=\"1\"", 1 },
	};
	g_autoptr(QueryRig) rig = small_fleet(state);

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		uint64_t period = period_of(rig, SELECT(.match = cases[i].match));

		if (period != cases[i].period)
			fail_msg("%s takes a period of %" PRIu64, cases[i].match, period);
	}
	assert_int_equal(period_of(rig, SELECT(.host = "web-*")), 1 + 2 + 4 + 8);
	assert_int_equal(period_of(rig, SELECT(.event = "faults")), 64);
	assert_int_equal(period_of(rig, SELECT(.event = "nonesuch")), 0);
}

static void the_default_event_is_the_first_with_samples(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);

	assert_report(rig, SELECT(.host = "web-1", .match = "comm=\"cron\""), "symbol",
		      "d 4/4, a 0/4");
	assert_report(rig, SELECT(.host = "web-1", .from_ns = 2 * NS_PER_SECOND), "symbol",
		      "b 64/64, a 0/64");
}

static void a_focus_takes_whole_stacks(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);

	assert_int_equal(period_of(rig, SELECT(.focus = "b")), 1 + 2 + 8);
	assert_int_equal(period_of(rig, SELECT(.focus = "d|e")), 4 + 16);
	assert_int_equal(period_of(rig, SELECT(.focus = "z")), 0);
	assert_report(rig, SELECT(.focus = "C"), "symbol", "C 18/18, e 0/16, a 0/2, b 0/2");
}

static void time_includes_from_and_excludes_to(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);
	int64_t edge = 900 * NS_PER_MS;

	assert_int_equal(period_of(rig, SELECT(.from_ns = edge)), 2 + 4 + 16);
	assert_int_equal(period_of(rig, SELECT(.from_ns = edge + 1)), 4 + 16);
	assert_int_equal(period_of(rig, SELECT(.to_ns = edge)), 1 + 8);
	assert_int_equal(period_of(rig, SELECT(.to_ns = edge + 1)), 1 + 2 + 8);
	assert_int_equal(period_of(rig, SELECT(.from_ns = edge, .to_ns = edge + 1)), 2);
	assert_int_equal(period_of(rig, SELECT(.to_ns = NS_PER_SECOND)), 1 + 2 + 8);
}

static void reports_group_by_any_keys(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);
	g_autoptr(Report) report = NULL;

	assert_report(rig, ALL, "zone", "east 23/23, west 8/8");
	assert_report(rig, SELECT(.host = "web-*"), "host,pid",
		      "web-2 10 8/8, web-1 20 4/4, web-1 10 3/3");
	assert_report(rig, ALL, "dso,zone", "lib.so east 18/18, app west 8/8, app east 5/23");
	assert_ok(report_make(query_rig_open(rig, ALL), "comm", 2, &report));
	assert_int_equal(report->row_count, 4);

	g_autofree char *text = rows_text(report);
	assert_string_equal(text, "postgres 16/16, nginx 9/9");
}

static void wrong_keys_are_refused(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);
	g_autoptr(Report) report = NULL;

	assert_fails(report_make(query_rig_open(rig, ALL), "zonr", 0, &report), ERROR_USAGE,
		     "did you mean 'zone'");
	assert_fails(report_make(query_rig_open(rig, ALL), "comm,COMM", 0, &report), ERROR_USAGE,
		     "given twice");
}

static void label_values_follow_the_selection(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);
	g_autoptr(Query) query = query_rig_open(rig, SELECT(.match = "comm=\"nginx\""));
	g_autoptr(GPtrArray) values = NULL;

	assert_ok(labels_list_values(query, "host", &values));
	assert_int_equal(values->len, 2);
	assert_string_equal(values->pdata[0], "web-1");
	assert_string_equal(values->pdata[1], "web-2");
}

static void recursion_counts_once_in_a_total(void **state)
{
	g_autoptr(QueryRig) rig = rig_with_symbols();

	QUERY_RIG_RECORD(rig, "h", "z", { 1, "aaa", 1 }, { 2, "abab", 2 }, { 3, "abac", 4 },
			 { 4, "b", 8 });
	settle(rig, state);
	assert_report(rig, ALL, "symbol", "b 10/14, c 4/4, a 1/7");
	assert_report(rig, ALL, "dso", "app 15/15");
}

static void assert_unnamed(QueryRig *rig, const char *expected)
{
	static const char *const causes[] = {
		[FRAME_IS_NAMED] = "named",        [UNNAMED_NO_MAPPING] = "no mapping",
		[UNNAMED_NO_ID] = "no id",         [UNNAMED_NO_SYMBOL_FILE] = "no file",
		[UNNAMED_NO_SYMBOL] = "no symbol",
	};
	g_autoptr(Query) query = query_rig_open(rig, ALL);
	g_autoptr(GArray) counts = NULL;
	g_autoptr(GString) text = g_string_new(NULL);

	assert_ok(unnamed_frames_count(query, &counts));
	for (unsigned i = 0; i < counts->len; i++) {
		const struct frame_count *count = &g_array_index(counts, struct frame_count, i);

		g_string_append_printf(
			text, "%s%" PRIu64 " %s", i ? ", " : "", count->frames,
			causes[location_at(query->symbolizer, count->key.location)->cause]);
	}
	assert_string_equal(text->str, expected);
}

static void late_symbols_name_old_samples(void **state)
{
	g_autoptr(QueryRig) rig = query_rig_new();

	QUERY_RIG_RECORD(rig, "h", "z", { 1, "A", 8 }, { 2, "A", 8 }, { 3, "A", 8 }, { 4, "b", 4 },
			 { 5, "b", 4 }, { 6, "-", 2 }, { 7, "?", 1 });
	settle(rig, state);
	assert_report(rig, ALL, "symbol",
		      "lib.so+0x4108 24/24, app+0x6208 8/8, app+0x10 2/2, [unknown] 1/1");
	assert_int_equal(period_of(rig, SELECT(.focus = "^b$")), 0);

	query_rig_add_symbols(rig, "app");
	assert_report(rig, ALL, "symbol",
		      "lib.so+0x4108 24/24, b 8/8, app+0x10 2/2, [unknown] 1/1");
	assert_int_equal(period_of(rig, SELECT(.focus = "^b$")), 8);
	assert_unnamed(rig, "3 no file, 2 named, 1 no mapping, 1 no symbol");
}

static void assert_timeline(QueryRig *rig, struct rig_selection selection, int64_t start_ms,
			    const char *expected)
{
	g_autoptr(Query) query = query_rig_open(rig, selection);
	g_autoptr(GString) text = g_string_new(NULL);
	struct buckets buckets = { .step_ns = NS_PER_SECOND };

	assert_ok(buckets_lay_out(query->plan, &buckets));
	assert_ok(query_sum(query, &(struct query_options){ .buckets = &buckets }));
	for (size_t i = 0; i < buckets.count; i++)
		g_string_append_printf(text, "%s%" PRIu64, i ? " " : "",
				       query->totals->points[i].period);
	assert_int_equal(buckets.start_ns, RIG_EPOCH_NS + start_ms * NS_PER_MS);
	assert_string_equal(text->str, expected);
}

static void buckets_start_at_from_or_at_a_whole_step(void **state)
{
	g_autoptr(QueryRig) rig = small_fleet(state);
	g_autoptr(Query) endless =
		query_rig_open(rig, SELECT(.from_ns = 1, .to_ns = 1000 * NS_PER_SECOND));

	assert_timeline(rig, ALL, 0, "11 4 0 16");
	assert_timeline(rig, SELECT(.from_ns = 200 * NS_PER_MS, .to_ns = 5 * NS_PER_SECOND), 200,
			"14 0 0 16 0");
	assert_fails(buckets_lay_out(endless->plan, &(struct buckets){ .step_ns = NS_PER_MS }),
		     ERROR_LIMIT, "use a larger step");
}

/* "DEPTH NAME SELF" for each node. */
static void assert_view(QueryRig *rig, struct tree_view_options options, const char *expected)
{
	g_autoptr(TreeView) view = NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	g_autoptr(GString) scratch = g_string_new(NULL);

	options.location_detail = LOCATION_DSO | LOCATION_SYMBOL;
	options.max_nodes = options.max_nodes ?: 100;
	options.max_depth = options.max_depth ?: 100;
	assert_ok(tree_view_make(query_rig_open(rig, ALL), &options, &view));
	for (unsigned i = 0; i < view->nodes->len; i++) {
		const struct tree_node *node = &g_array_index(view->nodes, struct tree_node, i);

		g_string_append_printf(
			text, "%s%u %s %" PRIu64, i ? ", " : "", node->depth,
			node->location == FRAME_PRUNED
				? "..."
				: tree_view_frame_name(view, node->location, scratch),
			node->self.period);
	}
	assert_string_equal(text->str, expected);
}

#define VIEW(...) ((struct tree_view_options){ __VA_ARGS__ })

static void tree_views_keep_every_sample(void **state)
{
	g_autoptr(QueryRig) rig = rig_with_symbols();

	QUERY_RIG_RECORD(rig, "h", "z", { 1, "ab", 1 }, { 2, "abb", 2 }, { 3, "ac", 4 },
			 { 4, "dbc", 8 });
	settle(rig, state);
	assert_view(rig, VIEW(0), "0 a 0, 1 b 1, 2 b 2, 1 c 4, 0 d 0, 1 b 0, 2 c 8");
	assert_view(rig, VIEW(.inverted = true),
		    "0 b 0, 1 a 1, 1 b 0, 2 a 2, 0 c 0, 1 a 4, 1 b 0, 2 d 8");
	assert_view(rig, VIEW(.root = "b"), "0 b 1, 1 b 2, 1 c 8");
	assert_view(rig, VIEW(.root = "b", .inverted = true), "0 b 0, 1 a 3, 1 d 8");
	assert_view(rig, VIEW(.root = "b", .root_dso = "lib.so"), "");
	assert_view(rig, VIEW(.max_nodes = 4), "0 a 0, 1 ... 7, 0 d 0, 1 b 0, 2 c 8");
	assert_view(rig, VIEW(.key = "host", .max_depth = 2),
		    "0 h 0, 1 a 0, 2 ... 7, 1 d 0, 2 ... 8");
}

static void tracks_are_threads_with_their_samples_in_order(void **state)
{
	g_autoptr(QueryRig) rig = rig_with_symbols();
	g_autoptr(Tracks) tracks = NULL;

	QUERY_RIG_RECORD(rig, "h", "z", { 1, "a", .pid = 9 }, { 2, "ab", .comm = "sh", .pid = 7 },
			 { 1500, "ac", .comm = "ls", .pid = 7 });
	settle(rig, state);
	assert_ok(tracks_make(query_rig_open(rig, ALL), LOCATION_SYMBOL, &tracks));
	assert_int_equal(tracks->tracks->len, 2);

	const struct track *first = &g_array_index(tracks->tracks, struct track, 0);
	assert_int_equal(first->tid, 7);
	assert_string_equal(first->comm, "ls");
	assert_int_equal(first->count, 2);
	assert_int_equal(first->samples[1].time_ns, RIG_EPOCH_NS + 1500 * NS_PER_MS);

	const struct named_stack *leaf =
		&g_array_index(tracks->stacks, struct named_stack, first->samples[1].stack);
	assert_string_equal(location_at(tracks->query->symbolizer, leaf->location)->name, "c");
}

/* Of 1,000 samples, so many are in b and in c, and the rest in a. One of b's has this period. */
static void record_shares(QueryRig *rig, const char *host, unsigned b, unsigned c, uint64_t period)
{
	struct known_sample samples[1000];

	for (unsigned i = 0; i < G_N_ELEMENTS(samples); i++)
		samples[i] = (struct known_sample){ i,
						    i < b       ? "b"
						    : i < b + c ? "c"
								: "a",
						    i ? 1 : period };
	query_rig_record(rig, host, "z", samples, G_N_ELEMENTS(samples));
}

/* "NAME CHANGE" for each row, with a * if the change is significant. */
static void assert_diff(QueryRig *rig, const char *host, const char *expected)
{
	g_autoptr(Selection) current = query_rig_select(SELECT(.host = host));
	g_autoptr(Selection) base = query_rig_select(SELECT(.host = "base"));
	g_autoptr(Diff) diff = NULL;
	g_autoptr(GString) text = g_string_new(NULL);

	assert_ok(diff_make(query_rig_context(rig), current, base, "symbol", 0, &diff));
	for (unsigned i = 0; i < diff->rows->len; i++) {
		const struct diff_row *row = diff->rows->pdata[i];

		g_string_append_printf(text, "%s%s %+.0f%%%s", i ? ", " : "", diff_value(row, 0),
				       100 * row->change, row->significance.significant ? "*" : "");
	}
	assert_string_equal(text->str, expected);
}

static void a_diff_tells_changes_from_sampling_error(void **state)
{
	g_autoptr(QueryRig) rig = rig_with_symbols();

	record_shares(rig, "base", 100, 100, 1);
	record_shares(rig, "similar", 110, 100, 1);
	record_shares(rig, "slower", 280, 90, 1);
	record_shares(rig, "outlier", 100, 100, 251);
	settle(rig, state);
	assert_diff(rig, "similar", "b +1%, a -1%, c +0%");
	assert_diff(rig, "slower", "b +18%*, a -17%*, c -1%");
	/* The same rise is no evidence if a single long period makes it. */
	assert_diff(rig, "outlier", "b +18%, a -16%, c -2%");
}

enum {
	MANY_THREADS = 2000,
	SMALL_BUDGET = 1500 << 10,
};

static struct error *report_within(QueryRig *rig, int64_t budget, size_t limit, Report **report)
{
	struct query *query = query_rig_open(rig, ALL);

	query->plan->budget->limit = budget;
	return report_make(query, "tid,symbol", limit, report);
}

/* The rows of all threads need more than the small budget, so they take several passes. */
static void a_report_keeps_to_its_memory(void **state)
{
	static const char stack[] = "abcdefghijklmnopqrstuvwxyz";
	g_autoptr(QueryRig) rig = rig_with_symbols();
	g_autofree struct known_sample *samples = g_new(struct known_sample, MANY_THREADS);
	g_autoptr(Query) idle = query_rig_open(rig, ALL);
	const struct memory_pool *pool = idle->plan->budget->pool;
	Report *report = NULL;

	for (uint32_t i = 0; i < MANY_THREADS; i++)
		samples[i] = (struct known_sample){ i, stack, i % 900 + 1, .tid = i + 1 };
	query_rig_record(rig, "h", "z", samples, MANY_THREADS);
	settle(rig, state);

	assert_fails(report_within(rig, SMALL_BUDGET, 0, &report), ERROR_LIMIT, "memory budget");
	assert_ok(report_within(rig, SMALL_BUDGET, 3, &report));
	assert_int_equal(report->row_count, MANY_THREADS * strlen(stack));

	g_autofree char *text = rows_text(report);
	assert_string_equal(text, "1800 z 900/900, 900 z 900/900, 1799 z 899/899");
	report_free(report);
	assert_int_equal(pool->used, idle->plan->budget->used);
}

#define IN_PACKS_AND_SEGMENTS(test)                                                                \
	{ #test " (packs)", test },                                                                \
	{                                                                                          \
#test " (segments)", test, .initial_state = "compact"                              \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_PACKS_AND_SEGMENTS(every_kind_of_key_filters),
		IN_PACKS_AND_SEGMENTS(the_default_event_is_the_first_with_samples),
		IN_PACKS_AND_SEGMENTS(a_focus_takes_whole_stacks),
		IN_PACKS_AND_SEGMENTS(time_includes_from_and_excludes_to),
		IN_PACKS_AND_SEGMENTS(reports_group_by_any_keys),
		IN_PACKS_AND_SEGMENTS(wrong_keys_are_refused),
		IN_PACKS_AND_SEGMENTS(label_values_follow_the_selection),
		IN_PACKS_AND_SEGMENTS(recursion_counts_once_in_a_total),
		IN_PACKS_AND_SEGMENTS(late_symbols_name_old_samples),
		IN_PACKS_AND_SEGMENTS(buckets_start_at_from_or_at_a_whole_step),
		IN_PACKS_AND_SEGMENTS(tree_views_keep_every_sample),
		IN_PACKS_AND_SEGMENTS(tracks_are_threads_with_their_samples_in_order),
		IN_PACKS_AND_SEGMENTS(a_diff_tells_changes_from_sampling_error),
		IN_PACKS_AND_SEGMENTS(a_report_keeps_to_its_memory),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
