/* "+ 0" keeps the databases from an index that would serve worse. */
#include "collector/catalog/lookups.h"

#include "collector/catalog/days.h"
#include "collector/catalog/sql_private.h"

enum {
	/* To PostgreSQL, starting a statement costs several times what a row does. */
	IDS_AT_ONCE = 60,
	ARGUMENTS_BEFORE_IDS = 3,
};

/* A run that is not apart and starts before to_ns ends before this. */
static int64_t latest_end_ns(int64_t to_ns)
{
	return to_ns > INT64_MAX - 2 * NS_PER_DAY ? INT64_MAX : to_ns + 2 * NS_PER_DAY;
}

#define TIME_ARGS(from_ns, to_ns) SQL_INT(from_ns), SQL_INT(to_ns), SQL_INT(latest_end_ns(to_ns))
#define RUN_IN_TIME "runs.end_ns >= $1 AND runs.start_ns < $2 AND runs.end_ns <= $3"

/* Runs head, a list of ids, and tail, for all ids. It takes up to three other arguments. */
static struct error *run_for_ids(Transaction *transaction, const char *head, const char *tail,
				 struct sql_arguments others, const GArray *ids,
				 sql_row_handler *handler, void *context)
{
	struct sql_value values[ARGUMENTS_BEFORE_IDS + IDS_AT_ONCE];
	g_autoptr(GString) sql = g_string_new(head);

	for (size_t i = 0; i < others.count; i++)
		values[i] = others.values[i];
	for (size_t i = 0; i < IDS_AT_ONCE; i++)
		g_string_append_printf(sql, "%s$%zu", i ? ", " : " IN (", others.count + i + 1);
	g_string_append(g_string_append(sql, ") "), tail);
	for (unsigned first = 0; first < ids->len; first += IDS_AT_ONCE) {
		/* The last id fills the arguments that are left. */
		for (unsigned i = 0; i < IDS_AT_ONCE; i++)
			values[others.count + i] =
				SQL_INT(g_array_index(ids, int64_t, MIN(first + i, ids->len - 1)));
		TRY(transaction_run(transaction, sql->str,
				    (struct sql_arguments){ values, others.count + IDS_AT_ONCE },
				    handler, context));
	}
	return NULL;
}

struct error *catalog_list_streams_with_runs(Transaction *transaction, int64_t from_ns,
					     int64_t to_ns, GArray *ids)
{
	return transaction_run(
		transaction,
		"SELECT DISTINCT stream + 0 FROM runs WHERE apart = 0 AND " RUN_IN_TIME,
		SQL_ARGS(TIME_ARGS(from_ns, to_ns)), sql_append_integer, ids);
}

struct error *catalog_list_streams_of_host(Transaction *transaction, const char *host,
					   int64_t from_ns, int64_t to_ns, GArray *ids)
{
	return transaction_run(
		transaction,
		"SELECT id FROM streams WHERE host = (SELECT id FROM hosts WHERE name = $4)"
		" AND last_day >= $5 AND start_ns < $2 AND EXISTS (SELECT 1 FROM runs"
		" WHERE stream = streams.id AND apart + 0 = 0 AND " RUN_IN_TIME ")",
		SQL_ARGS(TIME_ARGS(from_ns, to_ns), SQL_TEXT(host), SQL_INT(day_of(from_ns))),
		sql_append_integer, ids);
}

struct error *catalog_list_streams_with_gaps(Transaction *transaction, GArray *ids)
{
	return transaction_run(transaction, "SELECT DISTINCT stream FROM gaps", SQL_NO_ARGS,
			       sql_append_integer, ids);
}

struct error *catalog_list_waiting_streams_around(Transaction *transaction, int64_t from_ns,
						  int64_t to_ns, GArray *ids)
{
	return transaction_run(
		transaction,
		"SELECT id FROM streams WHERE start_ns < $1 AND end_ns >= $2"
		" AND events LIKE '%offcpu-time%' AND events NOT LIKE '%within_span%'",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), sql_append_integer, ids);
}

struct stream_listing {
	stream_summary_handler *handler;
	void *context;
};

#define SELECT_STREAMS                                                                             \
	"SELECT streams.id, host, streams.name, hosts.name, boot_id, labels, events, target,"      \
	" origin_wall_ns, origin_perf_ns, (SELECT COALESCE(MAX(end_perf_ns), 0)"                   \
	" FROM placed_stretches WHERE stream = streams.id), start_ns, end_ns,"                     \
	" highest_sequence + 1 - chunks - dropped_chunks, dropped_chunks, expired_sequence,"       \
	" last_sequence FROM streams LEFT JOIN hosts ON hosts.id = host WHERE pending = 0 AND "

static struct error *pass_stream(void *context, const struct sql_value *row)
{
	const struct stream_listing *listing = context;
	struct stream_summary stream = {
		.id = row[0].integer,
		.host_id = row[1].integer,
		.name = row[2].text,
		.host = row[3].text,
		.boot_id = row[4].text,
		.labels = row[5].text,
		.events = row[6].text,
		.target = row[7].text,
		.origin_wall_ns = row[8].integer,
		.origin_perf_ns = row[9].integer,
		.end_perf_ns = row[10].integer,
		.start_ns = row[11].integer,
		.end_ns = row[12].integer,
		.missing_chunks = row[13].integer,
		.dropped_chunks = row[14].integer,
		.expired_sequence = row[15].integer,
		.has_ended = row[16].type != SQL_TYPE_NULL,
	};

	return listing->handler(listing->context, &stream);
}

struct error *catalog_list_streams(Transaction *transaction, const GArray *ids,
				   stream_summary_handler *handler, void *context)
{
	return run_for_ids(transaction, SELECT_STREAMS "streams.id", "", SQL_NO_ARGS, ids,
			   pass_stream, &(struct stream_listing){ handler, context });
}

struct error *catalog_list_streams_of_hosts(Transaction *transaction, const GArray *host_ids,
					    int64_t from_ns, int64_t to_ns,
					    stream_summary_handler *handler, void *context)
{
	return run_for_ids(transaction,
			   SELECT_STREAMS
			   "end_ns >= $1 AND start_ns < $2 AND last_day >= $3 AND host",
			   "ORDER BY host, start_ns",
			   SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns), SQL_INT(day_of(from_ns))),
			   host_ids, pass_stream, &(struct stream_listing){ handler, context });
}

struct error *catalog_list_open_streams(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					stream_summary_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		SELECT_STREAMS
		"last_sequence IS NULL AND end_ns >= $1 AND start_ns < $2 AND (EXISTS (SELECT 1"
		" FROM runs WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2) OR EXISTS"
		" (SELECT 1 FROM tombstones WHERE stream = streams.id AND end_ns >= $1"
		" AND end_ns < $2))",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), pass_stream,
		&(struct stream_listing){ handler, context });
}

struct run_listing {
	run_address_handler *handler;
	void *context;
};

/* A plain join would let a planner start from a few objects, and read all their runs each time. */
#define SELECT_RUNS(host)                                                                          \
	"SELECT stream, object, " host ", name, level, apart, first_sequence, position,"           \
	" runs.size, start_ns, end_ns, substr(digests, 1, 8)"                                      \
	" FROM runs LEFT JOIN objects ON objects.id = object WHERE "
#define SELECT_RUNS_AND_HOSTS SELECT_RUNS("(SELECT host FROM streams WHERE id = stream)")

static struct error *pass_run(void *context, const struct sql_value *row)
{
	const struct run_listing *listing = context;
	struct run_address run = {
		.stream = row[0].integer,
		.object_id = row[1].integer,
		.host = row[2].integer,
		.object = row[3].text,
		.level = row[4].integer,
		.is_apart = row[5].integer != NOT_APART,
		.first_sequence = row[6].integer,
		.position = row[7].integer,
		.size = row[8].integer,
		.start_ns = row[9].integer,
		.end_ns = row[10].integer,
		.digest = run_first_digest(row[11].blob),
	};

	return listing->handler(listing->context, &run);
}

struct error *catalog_list_runs_of_streams(Transaction *transaction, const GArray *ids,
					   int64_t from_ns, int64_t to_ns,
					   run_address_handler *handler, void *context)
{
	return run_for_ids(transaction,
			   SELECT_RUNS("0") "apart + 0 = 0 AND " RUN_IN_TIME " AND stream", "",
			   SQL_ARGS(TIME_ARGS(from_ns, to_ns)), ids, pass_run,
			   &(struct run_listing){ handler, context });
}

#define IN_OBJECT_AND_TIME " AND apart + 0 = 0 AND end_ns + 0 >= $1 AND start_ns < $2"

struct error *catalog_list_runs_in_packs(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					 run_address_handler *handler, void *context)
{
	g_autoptr(GArray) packs = g_array_new(false, false, sizeof(int64_t));

	TRY(transaction_run(transaction, "SELECT id FROM objects WHERE level = 0", SQL_NO_ARGS,
			    sql_append_integer, packs));
	return run_for_ids(transaction, SELECT_RUNS_AND_HOSTS "object", IN_OBJECT_AND_TIME,
			   SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), packs, pass_run,
			   &(struct run_listing){ handler, context });
}

struct error *catalog_list_runs_in_segment(Transaction *transaction, int64_t segment,
					   int64_t from_ns, int64_t to_ns,
					   run_address_handler *handler, void *context)
{
	return transaction_run(transaction, SELECT_RUNS_AND_HOSTS "object = $3" IN_OBJECT_AND_TIME,
			       SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns), SQL_INT(segment)),
			       pass_run, &(struct run_listing){ handler, context });
}

struct error *catalog_list_apart_runs(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				      run_address_handler *handler, void *context)
{
	return transaction_run(transaction,
			       SELECT_RUNS_AND_HOSTS "apart > 0 AND end_ns >= $1 AND start_ns < $2",
			       SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), pass_run,
			       &(struct run_listing){ handler, context });
}

static struct error *take_span(void *spans, const struct sql_value *row)
{
	struct stream_span span = { row[0].integer, row[1].integer, row[2].integer,
				    row[3].integer };

	g_array_append_val(spans, span);
	return NULL;
}

#define SELECT_SPANS(rows)                                                                           \
	"SELECT stream, (SELECT host FROM streams WHERE id = stream), start_ns, end_ns FROM"         \
	" (SELECT stream + 0 AS stream, MIN(start_ns) AS start_ns, MAX(end_ns) AS end_ns FROM " rows \
	" GROUP BY 1) AS spans"

struct error *catalog_list_tombstone_spans(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					   GArray *spans)
{
	return transaction_run(transaction,
			       SELECT_SPANS("tombstones WHERE end_ns >= $1 AND start_ns < $2"),
			       SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), take_span, spans);
}

struct error *catalog_list_object_spans(Transaction *transaction, int64_t object, GArray *spans)
{
	return transaction_run(transaction, SELECT_SPANS("runs WHERE object = $1"),
			       SQL_ARGS(SQL_INT(object)), take_span, spans);
}
