/* The input is an envelope's times and the limits that its neighbours set, then a clock header. */
#include "collector/clock/map_fit.h"

static void check_round_trip(const struct clock_statement *statement)
{
	g_autofree char *text = clock_statement_format(statement);
	struct clock_statement again;
	g_assert_null(clock_statement_parse(text, &again));
	g_assert_true(again.history.count == statement->history.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over((struct span){ data, size });
	struct envelope envelope = { .start_ns = cursor_u64(&input) };
	uint64_t end_ns = cursor_u64(&input);
	envelope.end_ns = MAX(envelope.start_ns, end_ns);
	envelope.anchor.perf_ns = cursor_u64(&input);
	envelope.anchor.boot_ns = cursor_u64(&input);
	envelope.origin.wall_ns = (int64_t)cursor_u64(&input);
	struct map_limits limits = { .from = (int64_t)cursor_u64(&input) };
	limits.to = (int64_t)cursor_u64(&input);
	struct span rest = cursor_rest(&input);
	g_autofree char *text = g_strndup(rest.size ? (const char *)rest.data : "", rest.size);

	struct time_map map = map_fit_by_origin(&envelope);
	g_assert_true(map.fleet_start <= map.fleet_end);
	struct clock_exchange exchange;
	clock_reply_parse(text, &exchange);

	struct clock_statement statement;
	g_autoptr(Error) err = clock_statement_parse(text, &statement);
	if (err || statement.history.count == 0)
		return 0;
	check_round_trip(&statement);
	int64_t error_ns;
	map = map_fit_by_exchanges(&envelope, &statement.history, limits, &error_ns);
	g_assert_true(map.fleet_start <= map.fleet_end && error_ns > 0);
	return 0;
}
