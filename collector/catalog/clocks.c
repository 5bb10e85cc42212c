#include "collector/catalog/clocks.h"

#include "collector/catalog/sql_private.h"

#define RANGE_COLUMNS "first_sequence, last_sequence, start_perf_ns, start_ns, end_perf_ns, end_ns"

static int64_t stored_time(struct cursor *stored)
{
	return (int64_t)(cursor_u64(stored) & CLOCK_TIME_MAX);
}

static struct error *take_boot_clock(void *context, const struct sql_value *row)
{
	struct boot_clock *clock = context;
	struct cursor stored = cursor_over(row[0].blob);
	while (cursor_left(&stored) && clock->history.count < CLOCK_HISTORY_MAX) {
		struct clock_exchange *exchange = &clock->history.exchanges[clock->history.count++];
		exchange->sent = stored_time(&stored);
		exchange->arrived = stored_time(&stored);
		exchange->departed = stored_time(&stored);
		exchange->answered = stored_time(&stored);
	}
	clock->updated = row[1].integer;
	clock->window_error = row[2].integer;
	clock->earlier_error = row[3].integer;
	return NULL;
}

struct error *catalog_prefetch_boot_clock(Transaction *transaction, int64_t host,
					  const char *boot_id, struct boot_clock *clock)
{
	return transaction_queue(transaction,
				 "SELECT exchanges, updated, window_error_ns, earlier_error_ns"
				 " FROM boot_clocks WHERE host = $1 AND boot_id = $2",
				 SQL_ARGS(SQL_INT(host), SQL_TEXT(boot_id)), take_boot_clock,
				 clock);
}

struct error *catalog_set_boot_clock(Transaction *transaction, int64_t host, const char *boot_id,
				     const struct boot_clock *clock)
{
	struct span exchanges = { (const uint8_t *)clock->history.exchanges,
				  clock->history.count * sizeof(struct clock_exchange) };
	return transaction_run(
		transaction,
		"INSERT INTO boot_clocks"
		" (host, boot_id, exchanges, updated, window_error_ns, earlier_error_ns)"
		" VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (host, boot_id) DO UPDATE"
		" SET exchanges = $3, updated = $4, window_error_ns = $5, earlier_error_ns = $6",
		SQL_ARGS(SQL_INT(host), SQL_TEXT(boot_id), SQL_BLOB(exchanges),
			 SQL_INT(clock->updated), SQL_INT(clock->window_error),
			 SQL_INT(clock->earlier_error)),
		NULL, NULL);
}

struct error *catalog_delete_old_boot_clocks(Transaction *transaction, int64_t host, unsigned kept)
{
	return transaction_run(transaction,
			       "DELETE FROM boot_clocks WHERE host = $1 AND boot_id NOT IN"
			       " (SELECT boot_id FROM boot_clocks WHERE host = $1"
			       " ORDER BY updated DESC LIMIT $2)",
			       SQL_ARGS(SQL_INT(host), SQL_INT(kept)), NULL, NULL);
}

static struct error *take_range(void *range, const struct sql_value *row)
{
	*(struct retimed_range *)range = (struct retimed_range){
		.exists = true,
		.first_sequence = row[0].integer,
		.last_sequence = row[1].integer,
		.start = { (uint64_t)row[2].integer, row[3].integer },
		.end = { (uint64_t)row[4].integer, row[5].integer },
	};
	return NULL;
}

struct error *catalog_prefetch_neighbour_ranges(Transaction *transaction, int64_t stream,
						int64_t sequence,
						struct neighbour_ranges *neighbours)
{
	*neighbours = (struct neighbour_ranges){ 0 };
	TRY(transaction_queue(transaction,
			      "SELECT " RANGE_COLUMNS " FROM placed_stretches WHERE stream = $1"
			      " AND first_sequence <= $2 ORDER BY first_sequence DESC LIMIT 1",
			      SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), take_range,
			      &neighbours->before));
	return transaction_queue(transaction,
				 "SELECT " RANGE_COLUMNS " FROM placed_stretches WHERE stream = $1"
				 " AND first_sequence > $2 ORDER BY first_sequence LIMIT 1",
				 SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), take_range,
				 &neighbours->after);
}

struct error *catalog_add_retimed_chunk(Transaction *transaction, int64_t stream, int64_t sequence,
					const struct neighbour_ranges *neighbours,
					struct time_point start, struct time_point end)
{
	const struct retimed_range *before = &neighbours->before;
	const struct retimed_range *after = &neighbours->after;
	if (before->exists && before->last_sequence >= sequence)
		return NULL;
	bool follows = before->exists && before->last_sequence == sequence - 1;
	struct retimed_range tail = { true, sequence, sequence, start, end };
	if (after->exists && after->first_sequence == sequence + 1)
		TRY(transaction_run(
			transaction,
			"DELETE FROM placed_stretches WHERE stream = $1 AND first_sequence = $2"
			" RETURNING " RANGE_COLUMNS,
			SQL_ARGS(SQL_INT(stream), SQL_INT(sequence + 1)), take_range, &tail));
	/* A range that grows at its end keeps its start. */
	return transaction_run(
		transaction,
		"INSERT INTO placed_stretches (stream, " RANGE_COLUMNS ")"
		" VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (stream, first_sequence) DO UPDATE"
		" SET last_sequence = $3, end_perf_ns = $6, end_ns = $7",
		SQL_ARGS(SQL_INT(stream), SQL_INT(follows ? before->first_sequence : sequence),
			 SQL_INT(tail.last_sequence), SQL_INT(start.perf_ns),
			 SQL_INT(start.fleet_ns), SQL_INT(tail.end.perf_ns),
			 SQL_INT(tail.end.fleet_ns)),
		NULL, NULL);
}
