/* Removes the data that arrived first, when it is too old or its room is needed. */
#include <inttypes.h>

#include "collector/store/disk_space.h"
#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

#define DAY_NS (NS_PER_SECOND * 24 * 3600)

enum {
	/* Ingest waits for each of these commits, which take as long as the objects have runs. */
	REMOVAL_BATCH = 256,
	REMOVAL_BATCH_BYTES = 64 << 20,
	REMOVAL_COMMIT_ROOM = 512 << 10,
};

struct removal {
	bool settled_only; /* for room: removing a pack would lose much and gain little */
	bool overtaken;
	uint64_t objects, bytes, samples;
	int64_t last_arrival;
};

static struct error *remove_rows(Store *store, Transaction *transaction, const GArray *objects)
{
	TRY(expired_ranges_add_objects(store, transaction, objects));
	for (unsigned i = 0; i < objects->len; i++) {
		const struct stored_object *object = stored_object_at(objects, i);

		TRY(transaction_run(
			transaction,
			"UPDATE streams SET expired_sequence = gone.sequence FROM "
			"(SELECT stream, MAX(last_sequence) AS sequence FROM runs WHERE object = $1 "
			"GROUP BY stream) AS gone "
			"WHERE streams.id = gone.stream AND expired_sequence < gone.sequence",
			SQL_ARGS(SQL_INT(object->id)), NULL, NULL));
		TRY(inventory_remove(transaction, object));
	}
	return NULL;
}

static struct error *commit_then_delete(Store *store, const GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(remove_rows(store, transaction, objects));
	return retired_commit(store, &transaction, objects);
}

/* After a crash in between, they read as damaged until the next removal, which starts with them. */
static struct error *delete_then_commit(Store *store, const GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(remove_rows(store, transaction, objects));
	for (unsigned i = 0; i < objects->len; i++) {
		const char *name = stored_object_at(objects, i)->name;

		if (!pin_board_is_pinned(store->pins, name))
			TRY(objects_delete(store->objects, name));
	}
	return transaction_commit(transaction);
}

static bool would_free_room_to_commit(Store *store, const GArray *objects)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < objects->len; i++) {
		const struct stored_object *object = stored_object_at(objects, i);

		if (!pin_board_is_pinned(store->pins, object->name))
			bytes += MAX(object->size, DISK_BLOCK);
	}
	return !store->options.apart && bytes >= REMOVAL_COMMIT_ROOM;
}

static struct error *remove_objects(Store *store, const GArray *objects)
{
	struct error *err = commit_then_delete(store, objects);

	if (!err || err->code != ERROR_NO_SPACE || !would_free_room_to_commit(store, objects))
		return err;
	error_free(err);

	/* A full disk has no room for the commit until the files are gone, and would stay full. */
	pin_board_pause_lookups(store->pins);
	err = delete_then_commit(store, objects);
	pin_board_resume_lookups(store->pins);
	for (unsigned i = 0; !err && i < objects->len; i++)
		pin_board_retire(store->pins, stored_object_at(objects, i)->name,
				 stored_object_at(objects, i)->size);
	return err;
}

#define OLDEST(among)                                                                              \
	SELECT_OBJECTS "WHERE last_arrival < $1" among " ORDER BY last_arrival, id LIMIT $2"

static struct error *list_oldest(Store *store, int64_t before_ns, bool settled_only,
				 GArray *objects)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return inventory_objects(transaction,
				 settled_only ? OLDEST(" AND " IS_SETTLED) : OLDEST(""),
				 SQL_ARGS(SQL_INT(before_ns), SQL_INT(REMOVAL_BATCH)), objects);
}

/* Removes what arrived before before_ns, oldest first, until bytes are gone. */
static struct error *remove_oldest(Store *store, int64_t before_ns, uint64_t bytes,
				   struct removal *removal)
{
	while (removal->bytes < bytes) {
		g_autoptr(GArray) objects = stored_objects_new();
		uint64_t wanted = MIN(bytes - removal->bytes, REMOVAL_BATCH_BYTES);
		unsigned count = 0;

		TRY(list_oldest(store, before_ns, removal->settled_only, objects));
		for (uint64_t chosen = 0; count < objects->len && chosen < wanted;)
			chosen += stored_object_at(objects, count++)->size;
		if (count == 0)
			break;

		/* A conflict means that compaction or another collector has replaced one of them.
		 */
		g_autoptr(Error) err = remove_objects(store, g_array_set_size(objects, count));
		if (err && err->code != ERROR_CONFLICT)
			return g_steal_pointer(&err);
		/* The room has to be measured again. */
		if (err && removal->settled_only) {
			removal->overtaken = true;
			break;
		}
		for (unsigned i = 0; !err && i < count; i++) {
			const struct stored_object *object = stored_object_at(objects, i);

			removal->objects++;
			removal->bytes += object->size;
			removal->samples += object->samples;
			removal->last_arrival = object->last_arrival;
		}
	}
	return NULL;
}

static struct error *remove_and_tell(Store *store, const char *reason, int64_t before_ns,
				     uint64_t bytes, struct removal *removal)
{
	struct error *err = remove_oldest(store, before_ns, bytes, removal);

	if (removal->objects) {
		g_autofree char *until = format_time(removal->last_arrival);
		log_info("%s: removed %" PRIu64 " samples that arrived up to %s (%" PRIu64
			 " bytes in %" PRIu64 " objects)",
			 reason, removal->samples, until, removal->bytes, removal->objects);
	}
	return err;
}

/* A stream that may go on keeps its row for longer: without it, its past would read as missing. */
#define STREAM_IS_OVER                                                                             \
	"last_arrival < $1 AND (last_sequence IS NOT NULL OR last_arrival < $2) AND "              \
	"NOT EXISTS (SELECT 1 FROM runs WHERE stream = streams.id) AND NOT EXISTS "                \
	"(SELECT 1 FROM tombstones WHERE stream = streams.id AND arrival >= $1)"

static struct error *any_rows_to_forget(Store *store, struct sql_arguments times, int64_t *any)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return transaction_get(
		transaction,
		"SELECT 1 WHERE EXISTS (SELECT 1 FROM tombstones WHERE arrival < $1) OR "
		"EXISTS (SELECT 1 FROM streams WHERE " STREAM_IS_OVER ")",
		times, any);
}

static struct error *forget_rows(Store *store, int64_t now_ns, int64_t before_ns)
{
	struct sql_arguments times = SQL_ARGS(SQL_INT(before_ns), SQL_INT(now_ns - 7 * DAY_NS));
	struct sql_arguments before = { times.values, 1 };
	g_autoptr(Transaction) transaction = NULL;
	int64_t any = 0;

	TRY(any_rows_to_forget(store, times, &any));
	if (!any)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(transaction_run(
		transaction,
		"UPDATE streams SET expired_sequence = gone.sequence FROM "
		"(SELECT stream, MAX(sequence) AS sequence FROM tombstones WHERE arrival < $1 "
		"GROUP BY stream) AS gone "
		"WHERE streams.id = gone.stream AND expired_sequence < gone.sequence",
		before, NULL, NULL));
	TRY(expired_ranges_add_tombstones(store, transaction, before_ns));
	TRY(transaction_run(transaction, "DELETE FROM tombstones WHERE arrival < $1", before, NULL,
			    NULL));
	TRY(transaction_run(transaction, "DELETE FROM streams WHERE " STREAM_IS_OVER, times, NULL,
			    NULL));
	TRY(transaction_run(transaction,
			    "DELETE FROM hosts WHERE last_seen < $1 AND "
			    "NOT EXISTS (SELECT 1 FROM streams WHERE host = hosts.id)",
			    before, NULL, NULL));
	return transaction_commit(transaction);
}

struct error *retention_expire(Store *store)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	int64_t before_ns = now_ns - store->options.retain_ns;
	struct removal removal = { 0 };

	TRY(remove_and_tell(store, "--retain", before_ns, UINT64_MAX, &removal));
	TRY(forget_rows(store, now_ns, before_ns));
	TRY(symbol_files_remove_unused(store, before_ns));
	return removal.objects ? catalog_trim(store->catalog) : NULL;
}

struct error *retention_remove_oldest(Store *store, uint64_t bytes, bool *removed)
{
	struct removal removal = { .settled_only = true };

	TRY(remove_and_tell(store, "--max-disk", INT64_MAX, bytes, &removal));
	*removed = removal.objects || removal.overtaken;
	if (removal.overtaken)
		return NULL;
	return symbol_files_remove_unused(store, *removed ? removal.last_arrival : INT64_MAX);
}
