#include "collector/catalog/removal.h"

#include <xxhash.h>

#include "collector/catalog/rollups.h"
#include "collector/catalog/sql_private.h"

uint64_t stream_settings_hash(const char *labels, int64_t origin_wall_ns, uint64_t cut_bytes,
			      uint64_t cut_ns)
{
	g_autoptr(GByteArray) settings = g_byte_array_new();

	put_u64(settings, origin_wall_ns);
	put_u64(settings, cut_bytes);
	put_u64(settings, cut_ns);
	put_bytes(settings, labels, strlen(labels));
	return XXH3_64bits(settings->data, settings->len);
}

struct error *catalog_delete_stream(Transaction *transaction, const char *name,
				    const StoredStream *stream, int64_t now_ns)
{
	/* SQLite may give the id to the next stream, so no row that names it may stay. */
	static const char *const statements[] = {
		("UPDATE objects SET has_dead_data = 1, revision = revision + 1"
		 " WHERE id IN (SELECT object FROM runs WHERE stream = $1)"),
		"DELETE FROM runs WHERE stream = $1", "DELETE FROM tombstones WHERE stream = $1",
		"DELETE FROM streams WHERE id = $1", /* the other tables cascade */
	};

	TRY(catalog_make_stream_stale(transaction, stream->id, INT64_MIN, INT64_MAX, REDO_NOW));
	for (size_t i = 0; i < G_N_ELEMENTS(statements); i++)
		TRY(transaction_run(transaction, statements[i], SQL_ARGS(SQL_INT(stream->id)), NULL,
				    NULL));
	return transaction_run(
		transaction,
		"INSERT INTO deleted_streams (name, highest_sequence, settings, deleted_ns)"
		" VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE"
		" SET highest_sequence = $2, settings = $3, deleted_ns = $4",
		SQL_ARGS(SQL_TEXT(name), SQL_INT(stream->highest_sequence),
			 SQL_INT(stored_stream_settings(stream)), SQL_INT(now_ns)),
		NULL, NULL);
}

struct error *catalog_list_stream_names(Transaction *transaction, const char *host, unsigned limit,
					GPtrArray *names)
{
	return transaction_run(transaction,
			       "SELECT name FROM streams"
			       " WHERE host = (SELECT id FROM hosts WHERE name = $1) LIMIT $2",
			       SQL_ARGS(SQL_TEXT(host), SQL_INT(limit)), sql_take_text, names);
}

struct error *catalog_delete_host(Transaction *transaction, const char *name, bool *found)
{
	struct sql_arguments host = SQL_ARGS(SQL_TEXT(name));

	*found = false;
	TRY(transaction_run(transaction, "DELETE FROM expired_ranges WHERE host = $1 RETURNING 1",
			    host, sql_set_found, found));
	return transaction_run(transaction, "DELETE FROM hosts WHERE name = $1 RETURNING 1", host,
			       sql_set_found, found);
}

static struct error *take_deleted_stream(void *deleted, const struct sql_value *row)
{
	*(struct deleted_stream *)deleted =
		(struct deleted_stream){ true, row[0].integer, row[1].integer };
	return NULL;
}

struct error *catalog_find_deleted_stream(Transaction *transaction, const char *name,
					  struct deleted_stream *deleted)
{
	*deleted = (struct deleted_stream){ 0 };
	return transaction_run(
		transaction,
		"SELECT highest_sequence, settings FROM deleted_streams WHERE name = $1",
		SQL_ARGS(SQL_TEXT(name)), take_deleted_stream, deleted);
}

struct error *catalog_forget_deleted_streams(Transaction *transaction, int64_t before_ns)
{
	return transaction_run(transaction, "DELETE FROM deleted_streams WHERE deleted_ns < $1",
			       SQL_ARGS(SQL_INT(before_ns)), NULL, NULL);
}

struct error *catalog_skip_deleted_chunks(Transaction *transaction, int64_t stream,
					  int64_t sequence)
{
	return transaction_run(
		transaction, "UPDATE streams SET expired_sequence = $2, chunks = $3 WHERE id = $1",
		SQL_ARGS(SQL_INT(stream), SQL_INT(sequence), SQL_INT(sequence + 1)), NULL, NULL);
}
