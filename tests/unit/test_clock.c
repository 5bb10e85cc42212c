#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib/gstdio.h>

#include "collector/catalog/sql_private.h"
#include "collector/clock/map_fit.h"
#include "shared/clock_estimate.h"
#include "shared/units.h"

#define NS_PER_US INT64_C(1000)
#define HOUR (3600 * NS_PER_SECOND)
#define BOOTED_AT (INT64_C(1800000000) * NS_PER_SECOND)

static const struct map_limits no_limits = { INT64_MIN, INT64_MAX };

/* A host whose true fleet time is known at every moment. */
struct world {
	GRand *random;
	double drift;
	double wobble; /* the drift is this much higher in odd hours, and lower in even ones */
	int64_t step_at, step;
	int64_t delay_out, delay_back, jitter;
	struct clock_history history;
};

static int64_t true_offset(const struct world *world, int64_t boot_ns)
{
	int64_t wave = ABS(boot_ns % (2 * HOUR) - HOUR);
	return BOOTED_AT +
	       (int64_t)(world->drift * (double)boot_ns + world->wobble * (double)wave) +
	       (boot_ns >= world->step_at ? world->step : 0);
}

static int64_t random_below(struct world *world, int64_t limit)
{
	return (int64_t)(g_rand_double(world->random) * (double)limit);
}

static void exchange_at(struct world *world, int64_t sent)
{
	int64_t arrived = sent + world->delay_out + random_below(world, world->jitter);
	int64_t departed = arrived + random_below(world, 5 * NS_PER_MS);
	struct clock_exchange exchange = {
		.sent = sent,
		.arrived = arrived + true_offset(world, arrived),
		.departed = departed + true_offset(world, departed),
		.answered = departed + world->delay_back + random_below(world, world->jitter),
	};
	clock_history_add(&world->history, &exchange, CLOCK_HISTORY_MAX);
}

static void exchange_every_10s(struct world *world, int64_t from, int64_t to)
{
	for (int64_t time = from; time <= to; time += 10 * NS_PER_SECOND)
		exchange_at(world, time);
}

/* Returns the true error, having checked that the bound holds it. */
static int64_t checked_error(const struct world *world, int64_t boot_ns)
{
	struct clock_estimate estimate = clock_estimate_at(&world->history, boot_ns);
	int64_t error = ABS(estimate.offset_ns - true_offset(world, boot_ns));
	assert_in_range(error, 0, estimate.error_ns);
	return error;
}

static struct world on_a_lan(GRand *random, double drift)
{
	return (struct world){ .random = random,
			       .drift = drift,
			       .delay_out = 50 * NS_PER_US,
			       .delay_back = 50 * NS_PER_US,
			       .jitter = 200 * NS_PER_US };
}

static void the_bound_holds_in_any_world(void **state)
{
	for (guint32 seed = 0; seed < 300; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct world world = on_a_lan(random, g_rand_double_range(random, -480e-6, 480e-6));
		world.wobble = seed % 2 ? WANDER_MAX / 2 : 0;
		world.delay_out += seed % 3 == 1 ? random_below(&world, 2 * NS_PER_SECOND) : 0;
		world.delay_back += seed % 3 == 2 ? random_below(&world, 2 * NS_PER_SECOND) : 0;
		world.jitter <<= seed % 10;
		int64_t now = HOUR;
		for (int i = 0; i < 100; i++) {
			now += 1 +
			       random_below(&world, NS_PER_MS << g_rand_int_range(random, 1, 23));
			exchange_at(&world, now);
			checked_error(&world, now - random_below(&world, 10 * NS_PER_SECOND));
			checked_error(&world, random_below(&world, now + HOUR));
		}
	}
}

static void drift_is_followed_closely(void **state)
{
	for (guint32 seed = 0; seed < 21; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct world world = on_a_lan(random, ((int)seed - 10) * 20e-6);
		exchange_every_10s(&world, HOUR, HOUR + 30 * NS_PER_SECOND);
		for (int64_t now = HOUR + 40 * NS_PER_SECOND; now < 2 * HOUR;
		     now += 10 * NS_PER_SECOND) {
			assert_in_range(checked_error(&world, now), 0, NS_PER_MS);
			assert_in_range(clock_estimate_at(&world.history, now).error_ns, 0,
					2 * NS_PER_MS);
			exchange_at(&world, now);
		}
		struct clock_estimate last = clock_estimate_at(&world.history, 2 * HOUR);
		assert_true(ABS(last.drift - world.drift) < 1e-6);
	}
}

static void an_outage_is_bridged_after_a_long_backlog(void **state)
{
	for (guint32 seed = 0; seed < 21; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct world world = on_a_lan(random, ((int)seed - 10) * 7e-6);
		exchange_every_10s(&world, HOUR, 2 * HOUR);
		for (int64_t i = 0; i < 3000; i++)
			exchange_at(&world, 10 * HOUR + i * 20 * NS_PER_MS);
		for (int64_t time = 2 * HOUR; time < 10 * HOUR; time += HOUR / 4)
			assert_in_range(checked_error(&world, time), 0, NS_PER_MS);
	}
}

static void noise_in_a_short_history_is_no_drift(void **state)
{
	for (guint32 seed = 0; seed < 50; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct world world = on_a_lan(random, 0);
		for (int64_t i = 0; i < 100; i++)
			exchange_at(&world, 5 * HOUR + i * 50 * NS_PER_MS);
		assert_in_range(checked_error(&world, HOUR), 0, 200 * NS_PER_US);
	}
}

static void a_step_of_fleet_time_splits_the_history(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (int sign = -1; sign <= 1; sign += 2) {
		struct world world = on_a_lan(random, 30e-6);
		world.step_at = 2 * HOUR - 5 * NS_PER_SECOND;
		world.step = sign * NS_PER_SECOND;
		exchange_every_10s(&world, HOUR, 2 * HOUR + 20 * NS_PER_SECOND);
		assert_in_range(checked_error(&world, 2 * HOUR + 25 * NS_PER_SECOND), 0, NS_PER_MS);
		assert_in_range(checked_error(&world, 2 * HOUR - 30 * NS_PER_SECOND), 0, NS_PER_MS);
	}
}

static struct envelope chunk_at(int64_t start, int64_t length)
{
	return (struct envelope){
		.start_ns = start,
		.end_ns = start + length,
		.origin = { .perf_ns = HOUR, .boot_ns = HOUR, .wall_ns = BOOTED_AT + HOUR },
		.anchor = { .perf_ns = start + length, .boot_ns = start + length, .wall_ns = 1 },
	};
}

static void without_exchanges_only_the_first_wall_time_counts(void **state)
{
	struct envelope chunk = chunk_at(2 * HOUR, NS_PER_SECOND);
	struct time_map map = map_fit_by_origin(&chunk);
	assert_int_equal(map.fleet_start, BOOTED_AT + 2 * HOUR);
	assert_int_equal(map.fleet_end, BOOTED_AT + 2 * HOUR + NS_PER_SECOND);

	chunk.anchor.boot_ns += 5 * HOUR; /* a suspend */
	assert_int_equal(map_fit_by_origin(&chunk).fleet_start, BOOTED_AT + 7 * HOUR);
	chunk.imported = true;
	assert_int_equal(map_fit_by_origin(&chunk).fleet_start, BOOTED_AT + 2 * HOUR);
}

static void a_suspend_moves_later_chunks(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct world world = on_a_lan(random, 0);
	exchange_at(&world, 7 * HOUR);
	struct envelope chunk = chunk_at(2 * HOUR, NS_PER_SECOND);
	chunk.anchor.boot_ns += 5 * HOUR;
	int64_t error_ns;
	struct time_map map = map_fit_by_exchanges(&chunk, &world.history, no_limits, &error_ns);
	assert_in_range(ABS(map.fleet_start - (BOOTED_AT + 7 * HOUR)), 0, 200 * NS_PER_US);
}

enum {
	CHUNKS = 40
};

struct fixture {
	char *directory, *path;
	Catalog *catalog;
};

static int open_catalog(void **state)
{
	struct fixture *fixture = *state = g_new0(struct fixture, 1);
	fixture->directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	fixture->path = g_build_filename(fixture->directory, "catalog.db", NULL);
	assert_null(catalog_open_sqlite(fixture->path, &fixture->catalog));
	return 0;
}

static int remove_catalog(void **state)
{
	g_autofree struct fixture *fixture = *state;
	catalog_free(fixture->catalog);
	g_remove(fixture->path);
	g_rmdir(fixture->directory);
	g_free(fixture->path);
	g_free(fixture->directory);
	return 0;
}

/* It is never committed, so no stream needs to exist. */
static Transaction *begin(const struct fixture *fixture)
{
	Transaction *transaction = NULL;
	assert_null(transaction_begin(fixture->catalog, TRANSACTION_WRITE, &transaction));
	assert_null(transaction_run(transaction, "PRAGMA defer_foreign_keys = ON", SQL_NO_ARGS,
				    NULL, NULL));
	return transaction;
}

static struct time_map retime(Transaction *transaction, const struct world *world, int sequence,
			      const struct envelope *chunk, int64_t *error_ns)
{
	struct neighbour_ranges neighbours;
	assert_null(catalog_prefetch_neighbour_ranges(transaction, 1, sequence, &neighbours));
	struct time_map map = map_fit_by_exchanges(chunk, &world->history,
						   map_fit_limits(chunk, &neighbours), error_ns);
	assert_null(
		catalog_add_retimed_chunk(transaction, 1, sequence, &neighbours,
					  (struct time_point){ map.perf_start, map.fleet_start },
					  (struct time_point){ map.perf_end, map.fleet_end }));
	return map;
}

static void a_straggler_moves_no_other_sample(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct world world = on_a_lan(random, 0);
	exchange_every_10s(&world, HOUR, HOUR + 30 * NS_PER_SECOND);
	const struct envelope chunks[] = { chunk_at(HOUR, 10 * NS_PER_SECOND),
					   chunk_at(HOUR + 3 * NS_PER_SECOND, 17 * NS_PER_SECOND) };
	for (int first = 0; first < 2; first++) {
		g_autoptr(Transaction) transaction = begin(*state);
		for (int i = 0; i < 2; i++) {
			const struct envelope *chunk = &chunks[i ^ first];
			int64_t error_ns;
			struct time_map map =
				retime(transaction, &world, i ^ first, chunk, &error_ns);
			assert_in_range(ABS(map.fleet_start - BOOTED_AT - (int64_t)chunk->start_ns),
					0, NS_PER_MS);
			assert_in_range(ABS(map.fleet_end - BOOTED_AT - (int64_t)chunk->end_ns), 0,
					NS_PER_MS);
		}
	}
}

static void a_stream_runs_forwards_in_any_arrival_order(void **state)
{
	for (guint32 seed = 0; seed < 200; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct world world = on_a_lan(random, 100e-6);
		int64_t length = NS_PER_MS << seed % 12;
		struct time_map maps[CHUNKS] = { 0 };
		g_autoptr(Transaction) transaction = begin(*state);
		for (int retimed = 0; retimed < CHUNKS; retimed++) {
			int sequence = g_rand_int_range(random, 0, CHUNKS);
			while (maps[sequence].perf_end)
				sequence = (sequence + 1) % CHUNKS;
			world.delay_out = random_below(&world, NS_PER_SECOND >> retimed / 2);
			exchange_at(&world, HOUR + CHUNKS * length + retimed * NS_PER_SECOND);
			struct envelope chunk = chunk_at(HOUR + sequence * length, length - 1);
			int64_t error_ns;
			maps[sequence] = retime(transaction, &world, sequence, &chunk, &error_ns);
			int64_t moment = (int64_t)chunk.start_ns + random_below(&world, length);
			int64_t truth = moment + true_offset(&world, moment);
			assert_in_range(ABS(time_map_apply(&maps[sequence], moment) - truth), 0,
					error_ns);
		}
		for (int i = 0; i < CHUNKS; i++) {
			assert_true(maps[i].fleet_start <= maps[i].fleet_end);
			assert_true(i == 0 || maps[i - 1].fleet_end <= maps[i].fleet_start);
		}
		int64_t stretches = 0;
		assert_null(transaction_get(transaction, "SELECT count(*) FROM placed_stretches",
					    SQL_NO_ARGS, &stretches));
		assert_int_equal(stretches, 1);
	}
}

static void statements_survive_their_text(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct world world = on_a_lan(random, 0);
	exchange_every_10s(&world, HOUR, 2 * HOUR);
	assert_int_equal(world.history.count, CLOCK_HISTORY_MAX);
	struct clock_statement written = { "a-boot", true, 5, BOOTED_AT, world.history };
	g_autofree char *text = clock_statement_format(&written);
	g_autofree char *newer = g_strconcat("colour=red  ", text, " flag", NULL);

	struct clock_statement read;
	assert_null(clock_statement_parse(newer, &read));
	assert_string_equal(read.boot_id, "a-boot");
	assert_true(read.running && read.boot_ns == 5 && read.wall_ns == BOOTED_AT);
	assert_int_equal(read.history.count, CLOCK_HISTORY_MAX);
	assert_memory_equal(read.history.exchanges, world.history.exchanges,
			    CLOCK_HISTORY_MAX * sizeof(struct clock_exchange));
}

static void bad_statements_name_their_fault(void **state)
{
	static const char *const cases[][2] = {
		{ "", "boot" },
		{ "boot=b now=1", "now" },
		{ "boot=b now=-1,1", "now" },
		{ "boot=b exchange=1,2,3,4,5", "exchange" },
		{ "boot=b exchange=1,2,3,9223372036854775807", "exchange" },
		{ "boot=\xff", "ASCII" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct clock_statement statement;
		g_autoptr(Error) err = clock_statement_parse(cases[i][0], &statement);
		assert_true(err && strstr(err->message, cases[i][1]));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_bound_holds_in_any_world),
		cmocka_unit_test(drift_is_followed_closely),
		cmocka_unit_test(an_outage_is_bridged_after_a_long_backlog),
		cmocka_unit_test(noise_in_a_short_history_is_no_drift),
		cmocka_unit_test(a_step_of_fleet_time_splits_the_history),
		cmocka_unit_test(without_exchanges_only_the_first_wall_time_counts),
		cmocka_unit_test(a_suspend_moves_later_chunks),
		cmocka_unit_test_setup_teardown(a_straggler_moves_no_other_sample, open_catalog,
						remove_catalog),
		cmocka_unit_test_setup_teardown(a_stream_runs_forwards_in_any_arrival_order,
						open_catalog, remove_catalog),
		cmocka_unit_test(statements_survive_their_text),
		cmocka_unit_test(bad_statements_name_their_fault),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
