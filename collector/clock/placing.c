#include "collector/clock/placing.h"

#include "collector/clock/estimate.h"
#include "collector/clock/neighbours.h"
#include "shared/units.h"

/* A host's error covers the chunks that arrived in this window and in the one before it. */
#define ERROR_WINDOW_NS (300 * NS_PER_SECOND)

enum {
	BOOTS_KEPT = 16, /* for each host */
};

/* A row of the table boot_clocks. */
struct boot_clock {
	struct clock_history history;
	int64_t updated;
	int64_t window_error, earlier_error;
};

struct placing {
	int64_t host;
	const struct envelope *envelope;
	const ClockReport *report; /* NULL unless it has exchanges */
	struct boot_clock reported, other;
	struct boot_clock *recorded; /* of the chunk's boot: one of those; NULL for an import */
	struct neighbours neighbours;
};

Placing *placing_new(int64_t host, const struct envelope *envelope, const ClockReport *report)
{
	Placing *placing = g_new(Placing, 1);
	if (report && report->statement.history.count == 0)
		report = NULL;
	*placing = (Placing){ host, envelope, report };
	if (!envelope->imported)
		placing->recorded =
			report && g_str_equal(report->statement.boot_id, envelope->boot_id)
				? &placing->reported
				: &placing->other;
	return placing;
}

void placing_free(Placing *placing)
{
	g_free(placing);
}

static int64_t stored_time(struct cursor *stored)
{
	return (int64_t)(cursor_u64(stored) & CLOCK_TIME_MAX);
}

static struct error *read_boot_row(void *context, const struct sql_value *row)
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

/* A boot that has no row keeps its empty history. */
static struct error *boot_clock_ask(Transaction *transaction, int64_t host, const char *boot_id,
				    struct boot_clock *clock)
{
	return transaction_queue(transaction,
				 "SELECT exchanges, updated, window_error_ns, earlier_error_ns"
				 " FROM boot_clocks WHERE host = $1 AND boot_id = $2",
				 SQL_ARGS(SQL_INT(host), SQL_TEXT(boot_id)), read_boot_row, clock);
}

struct error *placing_ask(Placing *placing, Transaction *transaction, int64_t stream)
{
	if (placing->report)
		TRY(boot_clock_ask(transaction, placing->host, placing->report->statement.boot_id,
				   &placing->reported));
	if (placing->recorded == &placing->other)
		TRY(boot_clock_ask(transaction, placing->host, placing->envelope->boot_id,
				   &placing->other));
	if (!placing->recorded || !stream)
		return NULL;
	return neighbours_ask(transaction, stream, (int64_t)placing->envelope->sequence,
			      &placing->neighbours);
}

static struct error *boot_clock_save(Transaction *transaction, int64_t host, const char *boot_id,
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

static struct error *make_room_for_boot(Transaction *transaction, int64_t host)
{
	return transaction_run(transaction,
			       "DELETE FROM boot_clocks WHERE host = $1 AND boot_id NOT IN"
			       " (SELECT boot_id FROM boot_clocks WHERE host = $1"
			       " ORDER BY updated DESC LIMIT $2)",
			       SQL_ARGS(SQL_INT(host), SQL_INT(BOOTS_KEPT - 1)), NULL, NULL);
}

static void boot_clock_advance(struct boot_clock *clock, int64_t now)
{
	int64_t windows = now / ERROR_WINDOW_NS - clock->updated / ERROR_WINDOW_NS;
	if (windows > 0) {
		clock->earlier_error = windows == 1 ? clock->window_error : 0;
		clock->window_error = 0;
	}
	clock->updated = now;
}

static struct error *take_report(Placing *placing, Transaction *transaction)
{
	const struct clock_history *told = &placing->report->statement.history;
	struct boot_clock *clock = &placing->reported;
	if (clock->history.count == 0)
		TRY(make_room_for_boot(transaction, placing->host));
	for (unsigned i = 0; i < told->count; i++)
		clock_history_add(&clock->history, &told->exchanges[i], CLOCK_HISTORY_MAX);
	boot_clock_advance(clock, placing->report->received_ns);
	return NULL;
}

/* The error of the chunk's place: 0 for an import, and NULL where a wall clock gave it. */
static struct sql_value place(const Placing *placing, struct time_map *map)
{
	int64_t error_ns = 0;
	if (!placing->recorded || placing->recorded->history.count == 0) {
		*map = placement_by_origin(placing->envelope);
		return placing->recorded ? SQL_NULL : SQL_INT(0);
	}
	*map = placement_by_exchanges(placing->envelope, &placing->recorded->history,
				      neighbours_room(&placing->neighbours, placing->envelope),
				      &error_ns);
	return SQL_INT(error_ns);
}

static struct error *save_clocks(Placing *placing, Transaction *transaction, int64_t error_ns)
{
	if (placing->recorded && error_ns > placing->recorded->window_error) {
		placing->recorded->window_error = error_ns;
		if (placing->recorded == &placing->other)
			TRY(boot_clock_save(transaction, placing->host, placing->envelope->boot_id,
					    &placing->other));
	}
	return placing->report
		       ? boot_clock_save(transaction, placing->host,
					 placing->report->statement.boot_id, &placing->reported)
		       : NULL;
}

/* False unless the request tells what the host's wall clock says now. */
static bool estimate_wall_clock(const Placing *placing, int64_t *offset_ns, int64_t *error_ns)
{
	const struct boot_clock *clock = &placing->reported;
	if (!placing->report || !placing->report->statement.running)
		return false;
	const struct clock_statement *statement = &placing->report->statement;
	struct clock_estimate estimate = clock_estimate_at(&clock->history, statement->boot_ns);
	*error_ns = MAX(estimate.error_ns, MAX(clock->window_error, clock->earlier_error));
	return !__builtin_sub_overflow(statement->wall_ns - statement->boot_ns, estimate.offset_ns,
				       offset_ns);
}

static struct error *publish(const Placing *placing, Transaction *transaction,
			     struct sql_value error)
{
	struct sql_value host = SQL_INT(placing->host);
	int64_t offset_ns, offset_error_ns;
	if (estimate_wall_clock(placing, &offset_ns, &offset_error_ns)) {
		error.integer = MAX(error.integer, offset_error_ns);
		return transaction_run(
			transaction,
			"UPDATE hosts SET clock_offset_ns = $2, clock_error_ns = $3 WHERE id = $1",
			SQL_ARGS(host, SQL_INT(offset_ns), error), NULL, NULL);
	}
	if (!placing->recorded)
		return NULL;
	return transaction_run(transaction,
			       "UPDATE hosts SET clock_error_ns = CASE WHEN clock_error_ns > $2"
			       " THEN clock_error_ns ELSE $2 END WHERE id = $1",
			       SQL_ARGS(host, error), NULL, NULL);
}

struct error *placing_settle(Placing *placing, Transaction *transaction, int64_t stream,
			     struct time_map *map)
{
	if (placing->report)
		TRY(take_report(placing, transaction));
	struct sql_value error = place(placing, map);
	TRY(save_clocks(placing, transaction, error.integer));
	TRY(publish(placing, transaction, error));
	/* A tombstone leaves its place open, as its chunk may still come. */
	if (!placing->recorded || placing->envelope->dropped)
		return NULL;
	return neighbours_join(transaction, stream, (int64_t)placing->envelope->sequence,
			       &placing->neighbours, map);
}
