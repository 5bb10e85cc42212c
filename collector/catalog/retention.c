#include "collector/catalog/retention.h"

#include "collector/catalog/rollups.h"
#include "collector/catalog/sql_private.h"

struct error *catalog_expire_object(Transaction *transaction, const struct stored_object *object,
				    int64_t now_ns)
{
	/*
	 * Retention is likely to take the rest of the day too, so it is not rolled up anew so soon.
	 */
	TRY(level_is_rollups(object->level)
		    ? catalog_make_file_stale(transaction, object->name)
		    : catalog_make_object_stale(transaction, object->id, now_ns + NS_PER_DAY));
	TRY(transaction_run(
		transaction,
		"UPDATE streams SET expired_sequence = gone.sequence FROM "
		"(SELECT stream, MAX(last_sequence) AS sequence FROM runs WHERE object = $1 "
		"GROUP BY stream) AS gone "
		"WHERE streams.id = gone.stream AND expired_sequence < gone.sequence",
		SQL_ARGS(SQL_INT(object->id)), NULL, NULL));
	return catalog_delete_object(transaction, object);
}

/* $1 and $2 are the two cutoffs. */
#define STREAM_IS_OVER                                                                             \
	"last_arrival < $1 AND (last_sequence IS NOT NULL OR last_arrival < $2) AND "              \
	"NOT EXISTS (SELECT 1 FROM runs WHERE stream = streams.id) AND NOT EXISTS "                \
	"(SELECT 1 FROM tombstones WHERE stream = streams.id AND arrival >= $1)"

struct error *catalog_expire_streams(Transaction *transaction, struct stream_cutoffs cutoffs)
{
	struct sql_arguments before = SQL_ARGS(SQL_INT(cutoffs.before_ns));

	TRY(transaction_run(
		transaction,
		"UPDATE streams SET expired_sequence = gone.sequence FROM "
		"(SELECT stream, MAX(sequence) AS sequence FROM tombstones WHERE arrival < $1 "
		"GROUP BY stream) AS gone "
		"WHERE streams.id = gone.stream AND expired_sequence < gone.sequence",
		before, NULL, NULL));
	TRY(transaction_run(transaction, "DELETE FROM tombstones WHERE arrival < $1", before, NULL,
			    NULL));
	TRY(transaction_run(
		transaction, "DELETE FROM streams WHERE " STREAM_IS_OVER,
		SQL_ARGS(SQL_INT(cutoffs.before_ns), SQL_INT(cutoffs.unfinished_before_ns)), NULL,
		NULL));
	return transaction_run(transaction,
			       "DELETE FROM hosts WHERE last_seen < $1 AND "
			       "NOT EXISTS (SELECT 1 FROM streams WHERE host = hosts.id)",
			       before, NULL, NULL);
}

struct error *catalog_has_streams_to_expire(Transaction *transaction, struct stream_cutoffs cutoffs,
					    bool *found)
{
	return transaction_find(
		transaction,
		"SELECT 1 WHERE EXISTS (SELECT 1 FROM tombstones WHERE arrival < $1) OR "
		"EXISTS (SELECT 1 FROM streams WHERE " STREAM_IS_OVER ")",
		SQL_ARGS(SQL_INT(cutoffs.before_ns), SQL_INT(cutoffs.unfinished_before_ns)), found);
}

static void range_edit_clear(void *data)
{
	struct range_edit *range = data;

	g_ref_string_release(range->host);
	g_ref_string_release(range->labels);
}

GArray *range_edits_new(void)
{
	GArray *ranges = g_array_new(false, false, sizeof(struct range_edit));

	g_array_set_clear_func(ranges, range_edit_clear);
	return ranges;
}

static struct error *take_range(void *ranges, const struct sql_value *row)
{
	struct range_edit range = {
		.id = row[0].integer,
		.host = g_ref_string_new_intern(row[1].text),
		.labels = g_ref_string_new_intern(row[2].text),
		.start_ns = row[3].integer,
		.end_ns = row[4].integer,
		.kind = row[5].integer ? EXPIRED_TO_SUMS : EXPIRED_WHOLLY,
	};

	g_array_append_val(ranges, range);
	return NULL;
}

struct error *catalog_load_expired_ranges(Transaction *transaction, GArray *ranges)
{
	return transaction_run(
		transaction, "SELECT id, host, labels, start_ns, end_ns, kind FROM expired_ranges",
		SQL_NO_ARGS, take_range, ranges);
}

#define SELECT_NEW_RANGES(table)                                                                   \
	"SELECT 0, hosts.name, labels, " table ".start_ns, " table ".end_ns, 0 FROM " table        \
	" JOIN streams ON streams.id = stream JOIN hosts ON hosts.id = streams.host "

struct error *catalog_list_object_times(Transaction *transaction, int64_t object, GArray *ranges)
{
	return transaction_run(transaction, SELECT_NEW_RANGES("runs") "WHERE object = $1",
			       SQL_ARGS(SQL_INT(object)), take_range, ranges);
}

struct error *catalog_list_tombstone_times(Transaction *transaction, int64_t before_ns,
					   GArray *ranges)
{
	return transaction_run(transaction, SELECT_NEW_RANGES("tombstones") "WHERE arrival < $1",
			       SQL_ARGS(SQL_INT(before_ns)), take_range, ranges);
}

static struct error *save_range(Transaction *transaction, const struct range_edit *range)
{
	if (range->id && (range->removed || range->changed))
		TRY(transaction_run(transaction, "DELETE FROM expired_ranges WHERE id = $1",
				    SQL_ARGS(SQL_INT(range->id)), NULL, NULL));
	if (range->removed || (range->id && !range->changed))
		return NULL;
	return transaction_run(transaction,
			       "INSERT INTO expired_ranges (host, labels, start_ns, end_ns, kind)"
			       " VALUES ($1, $2, $3, $4, $5)",
			       SQL_ARGS(SQL_TEXT(range->host), SQL_TEXT(range->labels),
					SQL_INT(range->start_ns), SQL_INT(range->end_ns),
					SQL_INT(range->kind)),
			       NULL, NULL);
}

struct error *catalog_save_expired_ranges(Transaction *transaction, const GArray *ranges)
{
	for (unsigned i = 0; i < ranges->len; i++)
		TRY(save_range(transaction, &g_array_index(ranges, struct range_edit, i)));
	return NULL;
}

/* $1 and $2 are the ends of a time. */
#define RUNS_OF_SUMS                                                                               \
	" FROM streams JOIN hosts ON hosts.id = streams.host JOIN runs ON stream = streams.id"     \
	" LEFT JOIN objects ON objects.id = object WHERE level + 0 = 3"                            \
	" AND streams.end_ns >= $1 AND streams.start_ns <= $2 AND runs.end_ns >= $1 AND runs.start_ns <= $2"
#define OF_HOST " AND hosts.name = $3 AND labels = $4"

struct error *catalog_get_start_of_sums(Transaction *transaction, const struct range_edit *range,
					bool earliest, int64_t *start_ns)
{
	static const char *const statements[2][2] = {
		{ "SELECT runs.start_ns" RUNS_OF_SUMS " LIMIT 1",
		  "SELECT MIN(runs.start_ns)" RUNS_OF_SUMS },
		{ "SELECT runs.start_ns" RUNS_OF_SUMS OF_HOST " LIMIT 1",
		  "SELECT MIN(runs.start_ns)" RUNS_OF_SUMS OF_HOST },
	};
	struct sql_value values[] = { SQL_INT(range->start_ns), SQL_INT(range->end_ns),
				      SQL_TEXT(range->host), SQL_TEXT(range->labels) };
	bool has_host = *range->host;

	return transaction_get(transaction, statements[has_host][earliest],
			       (struct sql_arguments){ values, has_host ? 4 : 2 }, start_ns);
}

struct error *catalog_has_active_stream(Transaction *transaction, int64_t now_ns, bool *found)
{
	return transaction_find(transaction,
				"SELECT 1 FROM streams WHERE last_sequence IS NULL AND "
				"($1 - last_arrival) / 3 < cut_ns LIMIT 1",
				SQL_ARGS(SQL_INT(now_ns)), found);
}

struct error *catalog_sum_old_symbol_files(Transaction *transaction, int64_t before_ns,
					   int64_t *bytes)
{
	return transaction_get(transaction,
			       "SELECT COALESCE(SUM(size), 0) FROM symbol_files WHERE arrival < $1",
			       SQL_ARGS(SQL_INT(before_ns)), bytes);
}

/* The id of a part of a JIT module starts with the module's 32 digits. */
#define MODULE_IS_UNUSED                                                                           \
	"arrival < $1 AND NOT EXISTS (SELECT 1 FROM module_uses WHERE module IN "                  \
	"(symbol_files.module, SUBSTR(symbol_files.module, 1, 32)))"

struct error *catalog_list_unused_modules(Transaction *transaction, int64_t before_ns,
					  GPtrArray *modules)
{
	return transaction_run(transaction,
			       "SELECT DISTINCT module FROM symbol_files WHERE " MODULE_IS_UNUSED,
			       SQL_ARGS(SQL_INT(before_ns)), sql_take_text, modules);
}

static struct error *take_name_and_size(void *objects, const struct sql_value *row)
{
	struct stored_object object = { .name = g_strdup(row[0].text), .size = row[1].integer };

	g_array_append_val(objects, object);
	return NULL;
}

struct error *catalog_delete_unused_modules(Transaction *transaction, int64_t before_ns,
					    const GPtrArray *modules, GArray *objects)
{
	for (unsigned i = 0; i < modules->len; i++)
		TRY(transaction_run(
			transaction,
			"DELETE FROM symbol_files WHERE module = $2 AND " MODULE_IS_UNUSED
			" RETURNING object, size",
			SQL_ARGS(SQL_INT(before_ns), SQL_TEXT(modules->pdata[i])),
			take_name_and_size, objects));
	return NULL;
}

#define IN_TIME " WHERE end_ns >= $1 AND start_ns < $2"
#define RANGES "SELECT host, labels, start_ns, end_ns, '', kind FROM expired_ranges" IN_TIME

/* A range names no stream. It may be of any that has its host and labels, and has lost samples. */
#define RANGES_OF_STREAMS                                                                          \
	"SELECT r.host, r.labels, r.start_ns, r.end_ns, streams.name, kind"                        \
	" FROM expired_ranges AS r"                                                                \
	" JOIN hosts ON hosts.name = r.host JOIN streams ON streams.host = hosts.id"               \
	" AND streams.labels = r.labels AND (expired_sequence >= 0 AND kind = 0"                   \
	" OR kind = 1 AND EXISTS (SELECT 1 FROM runs JOIN objects ON objects.id = object"          \
	" WHERE stream = streams.id AND level = 3 AND runs.end_ns >= r.start_ns"                   \
	" AND runs.start_ns <= r.end_ns))"                                                         \
	" WHERE r.end_ns >= $1 AND r.start_ns < $2"

struct expired_range_listing {
	expired_range_handler *handler;
	void *context;
};

static struct error *pass_expired_range(void *context, const struct sql_value *row)
{
	const struct expired_range_listing *listing = context;
	struct expired_range range = {
		row[0].text,    row[1].text,    row[4].text,
		row[2].integer, row[3].integer, row[5].integer ? EXPIRED_TO_SUMS : EXPIRED_WHOLLY
	};

	return listing->handler(listing->context, &range);
}

struct error *catalog_list_expired_ranges(Transaction *transaction, int64_t from_ns, int64_t to_ns,
					  bool with_streams, expired_range_handler *handler,
					  void *context)
{
	const char *of_hosts = RANGES " ORDER BY 1";
	const char *of_streams = RANGES " UNION ALL " RANGES_OF_STREAMS " ORDER BY 1";

	return transaction_run(transaction, with_streams ? of_streams : of_hosts,
			       SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), pass_expired_range,
			       &(struct expired_range_listing){ handler, context });
}
