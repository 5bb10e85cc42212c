#include "collector/catalog/streams.h"

#include "collector/catalog/days.h"
#include "collector/catalog/sql_private.h"

void stored_stream_clear(StoredStream *stream)
{
	g_clear_pointer(&stream->host, g_free);
	g_clear_pointer(&stream->boot_id, g_free);
	g_clear_pointer(&stream->labels, g_free);
	g_clear_pointer(&stream->events, g_free);
}

static struct error *take_stream(void *stream, const struct sql_value *row)
{
	*(StoredStream *)stream = (StoredStream){
		.id = row[0].integer,
		.host = g_strdup(row[1].text),
		.boot_id = g_strdup(row[2].text),
		.labels = g_strdup(row[3].text),
		.events = g_strdup(row[4].text),
		.origin_perf_ns = (uint64_t)row[5].integer,
		.origin_wall_ns = row[6].integer,
		.cut_bytes = (uint64_t)row[7].integer,
		.cut_ns = (uint64_t)row[8].integer,
		.whole_heads = row[9].integer != 0,
		.chunks = row[10].integer,
		.highest_sequence = row[11].integer,
		.has_ended = row[12].type != SQL_TYPE_NULL,
		.last_sequence = row[12].integer,
		.pending = row[13].integer != 0,
	};
	return NULL;
}

struct error *catalog_prefetch_stream(Transaction *transaction, const char *name,
				      StoredStream *stream)
{
	*stream = (StoredStream){ .highest_sequence = -1 };
	return transaction_queue(
		transaction,
		"SELECT s.id, h.name, boot_id, labels, events, origin_perf_ns, origin_wall_ns,"
		" cut_bytes, cut_ns, whole_heads, chunks, highest_sequence, last_sequence, pending"
		" FROM streams s JOIN hosts h ON h.id = s.host WHERE s.name = $1",
		SQL_ARGS(SQL_TEXT(name)), take_stream, stream);
}

struct error *catalog_add_stream(Transaction *transaction, int64_t host,
				 const struct envelope *envelope, const char *labels,
				 const char *events, int64_t *id)
{
	return transaction_queue(
		transaction,
		"INSERT INTO streams (name, host, labels, events, boot_id, origin_perf_ns,"
		" origin_wall_ns, cut_bytes, cut_ns, chunks, dropped_chunks, highest_sequence,"
		" last_arrival, whole_heads)"
		" VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 0, 0, -1, 0, $10) RETURNING id",
		SQL_ARGS(SQL_TEXT(envelope->stream_id), SQL_INT(host), SQL_TEXT(labels),
			 SQL_TEXT(events), SQL_TEXT(envelope->boot_id),
			 SQL_INT(envelope->origin.perf_ns), SQL_INT(envelope->origin.wall_ns),
			 SQL_INT(envelope->cut_bytes), SQL_INT(envelope->cut_ns),
			 SQL_INT(envelope->whole_heads)),
		sql_take_integer, id);
}

struct error *catalog_update_stream(Transaction *transaction, int64_t stream,
				    const struct stream_update *update)
{
	return transaction_run(
		transaction,
		"UPDATE streams SET chunks = chunks + $2, dropped_chunks = dropped_chunks + $3,"
		" highest_sequence = $4, last_sequence = coalesce($5, last_sequence),"
		" latest_ns = CASE WHEN latest_ns < $6 THEN $6 ELSE latest_ns END,"
		" start_ns = CASE WHEN start_ns > $9 THEN $9 ELSE start_ns END,"
		" end_ns = CASE WHEN end_ns < $10 THEN $10 ELSE end_ns END,"
		" last_day = CASE WHEN last_day < $11 THEN $11 ELSE last_day END,"
		" last_arrival = $7, target = CASE WHEN target = '' THEN $8 ELSE target END"
		" WHERE id = $1",
		SQL_ARGS(SQL_INT(stream), SQL_INT(update->chunks), SQL_INT(update->dropped_chunks),
			 SQL_INT(update->highest_sequence),
			 update->last_sequence ? SQL_INT(*update->last_sequence) : SQL_NULL,
			 SQL_INT(update->latest_ns), SQL_INT(update->arrival_ns),
			 SQL_TEXT(update->target), SQL_INT(update->start_ns),
			 SQL_INT(update->end_ns), SQL_INT(day_of(update->end_ns))),
		NULL, NULL);
}

static struct error *take_gap(void *gap, const struct sql_value *row)
{
	*(struct sequence_gap *)gap = (struct sequence_gap){ row[0].integer, row[1].integer };
	return NULL;
}

struct error *catalog_find_gap(Transaction *transaction, int64_t stream, int64_t sequence,
			       struct sequence_gap *gap, bool *found)
{
	*gap = (struct sequence_gap){ 0, -1 };
	TRY(transaction_run(transaction,
			    "SELECT first_sequence, last_sequence FROM gaps WHERE stream = $1"
			    " AND first_sequence <= $2 ORDER BY first_sequence DESC LIMIT 1",
			    SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), take_gap, gap));
	*found = gap->last >= sequence;
	return NULL;
}

struct error *catalog_add_gap(Transaction *transaction, int64_t stream, struct sequence_gap gap)
{
	return transaction_run(
		transaction,
		"INSERT INTO gaps (stream, first_sequence, last_sequence) VALUES ($1, $2, $3)",
		SQL_ARGS(SQL_INT(stream), SQL_INT(gap.first), SQL_INT(gap.last)), NULL, NULL);
}

struct error *catalog_delete_gap(Transaction *transaction, int64_t stream, struct sequence_gap gap)
{
	return transaction_run(transaction,
			       "DELETE FROM gaps WHERE stream = $1 AND first_sequence = $2",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(gap.first)), NULL, NULL);
}

/* The last run that starts at or before a chunk. */
struct preceding_run {
	int64_t last_sequence;
	uint64_t digest; /* the chunk's, if the run reaches it */
};

static struct error *take_preceding_run(void *run, const struct sql_value *row)
{
	struct cursor digest = cursor_over(row[1].blob);
	*(struct preceding_run *)run =
		(struct preceding_run){ row[0].integer,
					row[1].type == SQL_TYPE_NULL ? 0 : cursor_u64(&digest) };
	return NULL;
}

struct error *catalog_find_chunk_digest(Transaction *transaction, int64_t stream, int64_t sequence,
					uint64_t *digest, bool *found)
{
	struct preceding_run run = { .last_sequence = -1 };
	TRY(transaction_run(
		transaction,
		"SELECT last_sequence, CASE WHEN last_sequence >= $2 THEN substr(digests,"
		" CAST(($2 - first_sequence) * 8 + 1 AS INTEGER), 8) END FROM runs"
		" WHERE stream = $1 AND first_sequence <= $2"
		" ORDER BY first_sequence DESC LIMIT 1",
		SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), take_preceding_run, &run));
	*found = run.last_sequence >= sequence;
	*digest = run.digest;
	return NULL;
}

static struct error *take_counts(void *counts, const struct sql_value *row)
{
	*(char **)counts = g_strdup(row[0].text);
	return NULL;
}

struct error *catalog_find_tombstone(Transaction *transaction, int64_t stream, int64_t sequence,
				     char **counts)
{
	return transaction_run(transaction,
			       "SELECT counts FROM tombstones WHERE stream = $1 AND sequence = $2",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), take_counts, counts);
}

struct error *catalog_add_tombstone(Transaction *transaction, int64_t stream, int64_t sequence,
				    int64_t arrival_ns, const struct stored_tombstone *tombstone)
{
	return transaction_run(
		transaction,
		"INSERT INTO tombstones (stream, sequence, start_ns, end_ns, arrival, counts,"
		" writer_version) VALUES ($1, $2, $3, $4, $5, $6, 3)",
		SQL_ARGS(SQL_INT(stream), SQL_INT(sequence), SQL_INT(tombstone->start_ns),
			 SQL_INT(tombstone->end_ns), SQL_INT(arrival_ns),
			 SQL_TEXT(tombstone->counts)),
		NULL, NULL);
}

struct error *catalog_delete_tombstone(Transaction *transaction, int64_t stream, int64_t sequence)
{
	return transaction_run(transaction,
			       "DELETE FROM tombstones WHERE stream = $1 AND sequence = $2",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(sequence)), NULL, NULL);
}

static struct error *take_stream_id(void *ids, const struct sql_value *row)
{
	g_hash_table_add(ids, g_memdup2(&row[0].integer, sizeof(row[0].integer)));
	return NULL;
}

struct error *catalog_list_stream_ids(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				      GHashTable *ids)
{
	return transaction_run(
		transaction,
		"SELECT id FROM streams WHERE EXISTS (SELECT 1 FROM runs"
		" WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2) UNION"
		" SELECT stream FROM tombstones WHERE end_ns >= $1 AND start_ns < $2",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), take_stream_id, ids);
}

struct json_listing {
	json_text_handler *handler;
	void *context;
};

static struct error *pass_json(void *context, const struct sql_value *row)
{
	const struct json_listing *listing = context;

	return listing->handler(listing->context, row[0].text);
}

struct error *catalog_list_label_sets(Transaction *transaction, json_text_handler *handler,
				      void *context)
{
	return transaction_run(transaction, "SELECT DISTINCT labels FROM streams WHERE pending = 0",
			       SQL_NO_ARGS, pass_json, &(struct json_listing){ handler, context });
}

struct error *catalog_list_event_lists(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				       json_text_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT DISTINCT events FROM streams WHERE pending = 0 AND EXISTS (SELECT 1 FROM runs"
		" WHERE stream = streams.id AND end_ns >= $1 AND start_ns < $2)",
		SQL_ARGS(SQL_INT(from_ns), SQL_INT(to_ns)), pass_json,
		&(struct json_listing){ handler, context });
}

struct chunk_range_listing {
	chunk_range_handler *handler;
	void *context;
};

static struct error *pass_chunk_range(void *context, const struct sql_value *row)
{
	const struct chunk_range_listing *listing = context;
	struct chunk_range range = { row[0].integer, row[1].integer, row[2].integer,
				     row[3].integer };

	return listing->handler(listing->context, &range);
}

struct error *catalog_list_chunk_ranges(Transaction *transaction, int64_t stream,
					chunk_range_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT first_sequence, last_sequence, start_ns, end_ns FROM runs WHERE stream = $1 "
		"UNION ALL SELECT sequence, sequence, start_ns, end_ns FROM tombstones "
		"WHERE stream = $1 ORDER BY 1",
		SQL_ARGS(SQL_INT(stream)), pass_chunk_range,
		&(struct chunk_range_listing){ handler, context });
}

struct tombstone_listing {
	stored_tombstone_handler *handler;
	void *context;
};

static struct error *pass_tombstone(void *context, const struct sql_value *row)
{
	const struct tombstone_listing *listing = context;
	struct stored_tombstone tombstone = { row[0].integer, row[1].integer, row[2].text };

	return listing->handler(listing->context, &tombstone);
}

#define TOMBSTONES_SINCE                                                                           \
	"SELECT start_ns, end_ns, counts FROM tombstones WHERE stream = $1 AND end_ns >= $2"

struct error *catalog_list_tombstones(Transaction *transaction, int64_t stream, int64_t from_ns,
				      int64_t to_ns, stored_tombstone_handler *handler,
				      void *context)
{
	return transaction_run(transaction,
			       TOMBSTONES_SINCE " AND start_ns < $3 ORDER BY end_ns, sequence",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(from_ns), SQL_INT(to_ns)),
			       pass_tombstone, &(struct tombstone_listing){ handler, context });
}

struct error *catalog_list_tombstones_ending(Transaction *transaction, int64_t stream,
					     int64_t from_ns, int64_t to_ns,
					     stored_tombstone_handler *handler, void *context)
{
	return transaction_run(transaction, TOMBSTONES_SINCE " AND end_ns < $3",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(from_ns), SQL_INT(to_ns)),
			       pass_tombstone, &(struct tombstone_listing){ handler, context });
}
