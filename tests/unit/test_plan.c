/* The planner finds each stream's runs and gaps, and ranks streams that overlap. */
#include "collector/catalog/hosts.h"
#include "collector/catalog/streams.h"
#include "collector/query/gaps.h"
#include "collector/query/overlap.h"
#include "shared/units.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

/* The catalog lists the runs of 60 streams at once, by id. The plan has them by host. */
static void runs_go_to_their_own_streams(void **state)
{
	enum {
		HOSTS = 62
	};
	g_autoptr(QueryRig) rig = query_rig_new();

	for (int64_t i = HOSTS - 1; i >= 0; i--) {
		g_autofree char *host = g_strdup_printf("host-%02d", (int)i);

		QUERY_RIG_RECORD(rig, host, "east", { i * 1000 + 500, "a" });
	}

	g_autoptr(Query) query = query_rig_open(rig, (struct rig_selection){ 0 });
	assert_int_equal(query->plan->streams->len, HOSTS);
	for (int64_t i = 0; i < HOSTS; i++) {
		const struct plan_stream *stream = query->plan->streams->pdata[i];

		assert_int_equal(stream->runs->len, 1);
		assert_int_equal((stream->end_ns - RIG_EPOCH_NS) / NS_PER_SECOND, i);
	}
}

/* Chunk N lasts from 10 N to 10 N + 9. Chunks 2, 3 and 7 are tombstones of N samples. */
static int64_t add_stream_with_gaps(Transaction *transaction)
{
	static const int64_t dropped[] = { 7, 2, 3 };
	g_autoptr(Envelope) envelope = envelope_new();
	int64_t host = 0;
	int64_t stream = 0;

	assert_ok(catalog_lock_host(transaction, "web", 0, &host));
	assert_ok(transaction_wait(transaction));
	assert_ok(catalog_add_stream(transaction, host, envelope, "{}", "[]", &stream));
	assert_ok(transaction_wait(transaction));
	for (size_t i = 0; i < G_N_ELEMENTS(dropped); i++) {
		int64_t n = dropped[i];
		g_autofree char *counts = g_strdup_printf("[[%d,0,0,0],[0,1,2,3,4]]", (int)n);

		assert_ok(catalog_add_tombstone(
			transaction, stream, n, 0,
			&(struct stored_tombstone){ 10 * n, 10 * n + 9, counts }));
	}
	return stream;
}

static void gaps_count_where_they_touch_the_selection(void **state)
{
	static const struct {
		int64_t from_ns, to_ns, expired_sequence;
		uint64_t missing, dropped_samples, tombstones;
	} cases[] = {
		{ INT64_MIN, INT64_MAX, -1, 5, 12, 3 },
		{ INT64_MIN, INT64_MAX, 0, 4, 12, 3 },
		{ INT64_MIN, 15, -1, 2, 0, 0 },
		{ 21, 39, -1, 0, 2, 2 },
		{ 39, 75, -1, 3, 3, 2 },
		{ 75, INT64_MAX, -1, 0, 7, 1 },
	};
	struct memory_pool pool = { 1 << 20 };
	g_autoptr(Budget) budget = budget_new(&pool);
	g_autoptr(Selection) selection = selection_new();
	g_autoptr(Catalog) catalog = NULL;
	g_autoptr(Transaction) transaction = NULL;

	assert_ok(catalog_open_sqlite("catalog.db", &catalog));
	assert_ok(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));

	int64_t stream = add_stream_with_gaps(transaction);
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(GArray) sums = g_array_new(false, true, sizeof(struct event_counts));
		g_autoptr(GArray) tombstones = NULL;
		uint64_t missing = 0;

		selection->from_ns = cases[i].from_ns;
		selection->to_ns = cases[i].to_ns;
		assert_ok(gaps_count_missing(transaction, selection, stream,
					     cases[i].expired_sequence, &missing));
		assert_ok(gaps_sum_dropped(transaction, selection, stream, sums));
		assert_ok(gaps_list_dropped(transaction, selection, stream, budget, &tombstones));
		assert_int_equal(missing, cases[i].missing);
		assert_int_equal(sums->len ? g_array_index(sums, struct event_counts, 0).samples
					   : 0,
				 cases[i].dropped_samples);
		assert_int_equal(tombstones->len, cases[i].tombstones);
		for (unsigned at = 0; at < tombstones->len; at++) {
			int64_t end_ns = g_array_index(tombstones, struct tombstone, at).end_ns;

			assert_int_equal(gaps_seek_tombstone(tombstones, end_ns), at);
			assert_int_equal(gaps_seek_tombstone(tombstones, end_ns + 1), at + 1);
		}
	}
}

#define HOST                                                                                       \
	{                                                                                          \
		STREAM_TARGET_HOST, .cgroup_root = 1, .sample_cgroups = true, .cgroup = ""         \
	}
#define CGROUP(path)                                                                               \
	{                                                                                          \
		STREAM_TARGET_CGROUP, .cgroup_root = 1, .sample_cgroups = true, .cgroup = (path)   \
	}

static void narrower_targets_rank_higher_unless_demoted(void **state)
{
	static const struct stream_target by_rank[] = {
		HOST,
		CGROUP("/a"),
		CGROUP("/a/b"),
		{ STREAM_TARGET_PIDS, .cgroup = "" },
	};

	for (size_t low = 0; low < G_N_ELEMENTS(by_rank); low++) {
		assert_int_equal(stream_target_compare(&by_rank[low], false, &by_rank[low], false),
				 0);
		for (size_t high = low + 1; high < G_N_ELEMENTS(by_rank); high++) {
			assert_true(stream_target_compare(&by_rank[high], false, &by_rank[low],
							  false) > 0);
			assert_true(stream_target_compare(&by_rank[high], true, &by_rank[low],
							  false) < 0);
			assert_true(stream_target_compare(&by_rank[high], true, &by_rank[low],
							  true) < 0);
		}
	}
}

/* A stream of which one tombstone is left: 100 samples, from start_ns until before 1000. */
struct dropped_stream {
	struct stream_target target;
	int frequency;
	int64_t start_ns;
	const char *boot_id; /* "boot" if NULL */
	uint64_t counted;    /* the samples that it is to count as dropped */
};

static void assert_counted(const struct dropped_stream given[2])
{
	struct memory_pool pool = { 1 << 20 };
	g_autoptr(Budget) budget = budget_new(&pool);
	g_autoptr(Selection) selection = selection_new();
	g_autoptr(GPtrArray) listed = g_ptr_array_new();
	g_autoptr(GArray) events = g_array_new(false, true, sizeof(struct plan_event));
	g_autoptr(GArray) runs = g_array_new(false, false, sizeof(struct plan_run));
	g_autoptr(GArray) counts = g_array_new(false, true, sizeof(struct event_counts));
	struct query_plan plan = { .selection = selection,
				   .budget = budget,
				   .streams = listed,
				   .events = g_array_set_size(events, 1) };
	struct plan_stream streams[2];
	uint32_t event = 0;

	g_array_append_vals(counts, &(struct event_counts){ .samples = 100 }, 1);
	for (int i = 0; i < 2; i++) {
		streams[i] = (struct plan_stream){
			.name = i ? "second" : "first",
			.host = "web",
			.described_events = json_pack("[{si}]", "frequency", given[i].frequency),
			.boot_id = (char *)(given[i].boot_id ?: "boot"),
			.target = given[i].target,
			.start_perf_ns = given[i].start_ns,
			.end_perf_ns = 999,
			.events = &event,
			.event_count = 1,
			.runs = runs,
			.dropped = g_array_copy(counts),
			.tombstones = g_array_new(false, false, sizeof(struct tombstone)),
		};
		g_array_append_vals(streams[i].tombstones,
				    &(struct tombstone){ given[i].start_ns, 999, counts }, 1);
		g_ptr_array_add(listed, &streams[i]);
	}
	plan_sum_dropped(&plan);
	assert_ok(overlaps_find(&plan));
	assert_ok(overlaps_resolve(&plan, NULL));
	for (int i = 0; i < 2; i++) {
		assert_int_equal(streams[i].dropped_samples, given[i].counted);
		overlap_free(streams[i].overlap);
		json_decref(streams[i].described_events);
		g_array_unref(streams[i].dropped);
		g_array_unref(streams[i].tombstones);
	}
}

static void overlapping_streams_rank_by_rate_then_start_then_name(void **state)
{
	static const struct dropped_stream pairs[][2] = {
		{ { HOST, 99, .counted = 0 }, { HOST, 999, .counted = 100 } },
		{ { HOST, 99, .counted = 25 }, { HOST, 999, 250, .counted = 100 } },
		{ { HOST, 99, 250, .counted = 0 }, { HOST, 99, .counted = 100 } },
		{ { HOST, 99, .counted = 100 }, { HOST, 99, .counted = 0 } },
		/* The narrower target ranks higher, but cannot make up for the host's loss. */
		{ { HOST, 999, .counted = 100 }, { CGROUP("/a"), 99, .counted = 100 } },
		/* These do not overlap. */
		{ { HOST, 99, .counted = 100 }, { HOST, 99, 0, "other boot", .counted = 100 } },
		{ { CGROUP("/a"), 99, .counted = 100 }, { CGROUP("/ab"), 99, .counted = 100 } },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
		assert_counted(pairs[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(runs_go_to_their_own_streams),
		IN_DIRECTORY(gaps_count_where_they_touch_the_selection),
		cmocka_unit_test(narrower_targets_rank_higher_unless_demoted),
		cmocka_unit_test(overlapping_streams_rank_by_rate_then_start_then_name),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
