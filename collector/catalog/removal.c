#include "collector/catalog/removal.h"

#include <xxhash.h>

#include "collector/catalog/bursts.h"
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

static struct error *take_stream_to_delete(void *streams, const struct sql_value *row)
{
	struct stream_to_delete stream = {
		.id = row[0].integer,
		.highest_sequence = row[2].integer,
		.settings = stream_settings_hash(row[3].text, row[4].integer, row[5].integer,
						 row[6].integer),
	};

	g_strlcpy(stream.name, row[1].text, sizeof(stream.name));
	g_array_append_val(streams, stream);
	return NULL;
}

struct error *catalog_list_streams_to_delete(Transaction *transaction, const char *host,
					     unsigned limit, GArray *streams)
{
	return transaction_run(
		transaction,
		"SELECT id, name, highest_sequence, labels, origin_wall_ns, cut_bytes, cut_ns"
		" FROM streams WHERE host = (SELECT id FROM hosts WHERE name = $1) LIMIT $2",
		SQL_ARGS(SQL_TEXT(host), SQL_INT(limit)), take_stream_to_delete, streams);
}

static struct error *remember(Transaction *transaction, const struct stream_to_delete *stream,
			      int64_t now_ns)
{
	return transaction_run(
		transaction,
		"INSERT INTO deleted_streams (name, highest_sequence, settings, deleted_ns)"
		" VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE"
		" SET highest_sequence = $2, settings = $3, deleted_ns = $4",
		SQL_ARGS(SQL_TEXT(stream->name), SQL_INT(stream->highest_sequence),
			 SQL_INT(stream->settings), SQL_INT(now_ns)),
		NULL, NULL);
}

struct error *catalog_delete_streams(Transaction *transaction,
				     const struct stream_to_delete *streams, size_t count,
				     int64_t now_ns)
{
	/* SQLite may give an id to the next stream, so no row that names it may stay. */
	static const char *const statements[] = {
		("UPDATE objects SET has_dead_data = 1, revision = revision + 1"
		 " WHERE id IN (SELECT object FROM runs WHERE stream IN " SQL_ID_LIST ")"),
		("DELETE FROM runs WHERE stream IN " SQL_ID_LIST),
		("DELETE FROM tombstones WHERE stream IN " SQL_ID_LIST),
		("DELETE FROM streams WHERE id IN " SQL_ID_LIST), /* the other tables cascade */
	};
	int64_t ids[CATALOG_IDS_AT_ONCE];
	struct sql_value values[CATALOG_IDS_AT_ONCE];

	g_assert(count > 0 && count <= CATALOG_IDS_AT_ONCE);
	for (size_t i = 0; i < count; i++) {
		ids[i] = streams[i].id;
		TRY(remember(transaction, &streams[i], now_ns));
	}
	TRY(catalog_make_streams_stale(transaction, ids, count));
	for (size_t i = 0; i < G_N_ELEMENTS(statements); i++)
		TRY(transaction_run(transaction, statements[i], sql_id_list(ids, count, values),
				    NULL, NULL));
	return transaction_wait(transaction);
}

struct error *catalog_delete_stream(Transaction *transaction, const char *name,
				    const StoredStream *stream, int64_t now_ns)
{
	struct stream_to_delete one = { .id = stream->id,
					.highest_sequence = stream->highest_sequence,
					.settings = stored_stream_settings(stream) };

	g_strlcpy(one.name, name, sizeof(one.name));
	return catalog_delete_streams(transaction, &one, 1, now_ns);
}

struct error *catalog_delete_host(Transaction *transaction, const char *name, bool *found)
{
	struct sql_arguments host = SQL_ARGS(SQL_TEXT(name));

	*found = false;
	TRY(catalog_delete_host_from_bursts(transaction, name));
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
