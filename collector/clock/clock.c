#include "collector/clock/clock.h"

#include "collector/clock/estimate.h"
#include "collector/clock/neighbours.h"
#include "shared/protocol.h"
#include "shared/units.h"

/* A host's error covers the chunks that arrived in this window and in the one before it. */
#define ERROR_WINDOW_NS (300 * NS_PER_SECOND)

enum {
	BOOTS_KEPT = 16, /* for each host */
};

struct clock_report {
	struct clock_statement statement;
	int64_t received_ns;
};

/* A row of the table boot_clocks. */
struct boot_clock {
	struct clock_history history;
	int64_t updated;
	int64_t window_error, earlier_error;
};

struct error *clock_report_read(const Request *request, int64_t received_ns, ClockReport **report)
{
	*report = NULL;
	const char *text = request_header(request, CLOCK_REQUEST_HEADER);
	if (!text)
		return NULL;
	g_autoptr(ClockReport) read = g_new(ClockReport, 1);
	read->received_ns = received_ns;
	TRY(error_wrap(clock_statement_parse(text, &read->statement),
		       "the header " CLOCK_REQUEST_HEADER));
	*report = g_steal_pointer(&read);
	return NULL;
}

void clock_report_free(ClockReport *report)
{
	g_free(report);
}

static char *reply_times(Catalog *catalog, int64_t received_ns)
{
	int64_t error_ns = 0;
	int64_t now = catalog_now(catalog, &error_ns);
	return clock_reply_format(received_ns + error_ns, now - error_ns);
}

void clock_stamp_reply(Catalog *catalog, Request *request, int64_t received_ns)
{
	g_autofree char *times = reply_times(catalog, received_ns);
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
}

struct error *route_clock(struct service *service, Request *request)
{
	int64_t now = catalog_now(service->catalog, NULL);
	g_autofree char *time = format_time(now);
	g_autofree char *times = reply_times(service->catalog, request_received_ns(request));
	request_add_reply_header(request, CLOCK_REPLY_HEADER, times);
	request_add_reply_header(request, "Cache-Control", "no-store");
	request_reply_json(request, 200, json_pack("{ssss}", "time", time, CLOCK_REPLY_KEY, times));
	return NULL;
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

/* A boot that has no row has an empty history. */
static struct error *boot_clock_load(Transaction *transaction, int64_t host, const char *boot_id,
				     struct boot_clock *clock)
{
	*clock = (struct boot_clock){ 0 };
	return transaction_run(transaction,
			       "SELECT exchanges, updated, window_error_ns, earlier_error_ns"
			       " FROM boot_clocks WHERE host = $1 AND boot_id = $2",
			       SQL_ARGS(SQL_INT(host), SQL_TEXT(boot_id)), read_boot_row, clock);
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

static struct error *publish_offset(Transaction *transaction, int64_t host,
				    const struct boot_clock *clock,
				    const struct clock_statement *statement)
{
	struct clock_estimate estimate = clock_estimate_at(&clock->history, statement->boot_ns);
	int64_t offset;
	if (__builtin_sub_overflow(statement->wall_ns - statement->boot_ns, estimate.offset_ns,
				   &offset))
		return NULL;
	int64_t error = MAX(estimate.error_ns, MAX(clock->window_error, clock->earlier_error));
	return transaction_run(
		transaction,
		"UPDATE hosts SET clock_offset_ns = $2, clock_error_ns = $3 WHERE id = $1",
		SQL_ARGS(SQL_INT(host), SQL_INT(offset), SQL_INT(error)), NULL, NULL);
}

struct error *clock_record(Transaction *transaction, int64_t host, const ClockReport *report)
{
	if (!report || report->statement.history.count == 0)
		return NULL;
	const struct clock_statement *statement = &report->statement;
	struct boot_clock clock;
	TRY(boot_clock_load(transaction, host, statement->boot_id, &clock));
	if (clock.history.count == 0)
		TRY(make_room_for_boot(transaction, host));
	for (unsigned i = 0; i < statement->history.count; i++)
		clock_history_add(&clock.history, &statement->history.exchanges[i],
				  CLOCK_HISTORY_MAX);
	boot_clock_advance(&clock, report->received_ns);
	TRY(boot_clock_save(transaction, host, statement->boot_id, &clock));
	return statement->running ? publish_offset(transaction, host, &clock, statement) : NULL;
}

static struct error *publish_placement_error(Transaction *transaction, int64_t host,
					     const char *boot_id, const struct boot_clock *clock,
					     int64_t error_ns)
{
	if (error_ns > clock->window_error)
		TRY(transaction_run(transaction,
				    "UPDATE boot_clocks SET window_error_ns = $3"
				    " WHERE host = $1 AND boot_id = $2",
				    SQL_ARGS(SQL_INT(host), SQL_TEXT(boot_id), SQL_INT(error_ns)),
				    NULL, NULL));
	return transaction_run(transaction,
			       "UPDATE hosts SET clock_error_ns = $2 WHERE id = $1"
			       " AND (clock_error_ns IS NULL OR clock_error_ns < $2)",
			       SQL_ARGS(SQL_INT(host), SQL_INT(error_ns)), NULL, NULL);
}

static struct error *place_live(Transaction *transaction, int64_t host,
				const struct envelope *envelope, struct placement_room room,
				struct time_map *map)
{
	struct boot_clock clock;
	TRY(boot_clock_load(transaction, host, envelope->boot_id, &clock));
	if (clock.history.count == 0) {
		*map = placement_by_origin(envelope);
		return transaction_run(transaction,
				       "UPDATE hosts SET clock_error_ns = NULL WHERE id = $1",
				       SQL_ARGS(SQL_INT(host)), NULL, NULL);
	}
	int64_t error_ns;
	*map = placement_by_exchanges(envelope, &clock.history, room, &error_ns);
	return publish_placement_error(transaction, host, envelope->boot_id, &clock, error_ns);
}

struct error *clock_place(Transaction *transaction, int64_t host, int64_t stream,
			  const struct envelope *envelope, struct time_map *map)
{
	if (envelope->imported) {
		*map = placement_by_origin(envelope);
		return NULL;
	}
	int64_t sequence = (int64_t)envelope->sequence;
	struct neighbours neighbours;
	TRY(neighbours_find(transaction, stream, sequence, &neighbours));
	TRY(place_live(transaction, host, envelope, neighbours_room(&neighbours, envelope), map));
	/* A tombstone leaves its place open, as its chunk may still come. */
	return envelope->dropped ? NULL
				 : neighbours_join(transaction, stream, sequence, &neighbours, map);
}
