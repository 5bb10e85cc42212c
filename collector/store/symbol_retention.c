/*
 * Removes the symbol files that no segment refers to. Symbols come ahead of their samples, so a
 * file stays while chunks that may need it are still in packs or still being recorded.
 */
#include <inttypes.h>

#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

/* An agent offers a module again after some hours, for as long as it is sampled. */
#define OFFER_LASTS_NS (NS_PER_SECOND * 24 * 3600)

/* The id of a part of a JIT module starts with the module's 32 digits. */
#define IS_UNUSED                                                                                  \
	"arrival < $1 AND NOT EXISTS (SELECT 1 FROM module_uses WHERE module IN "                  \
	"(symbol_files.module, SUBSTR(symbol_files.module, 1, 32)))"

static struct error *take_file(void *files, const struct sql_value *row)
{
	struct stored_object file = { .name = g_strdup(row[0].text), .size = row[1].integer };

	g_array_append_val(files, file);
	return NULL;
}

static struct error *any_recording(Transaction *transaction, int64_t now_ns, int64_t *any)
{
	return transaction_get(transaction,
			       "SELECT 1 FROM streams WHERE last_sequence IS NULL AND "
			       "($1 - last_arrival) / 3 < cut_ns LIMIT 1",
			       SQL_ARGS(SQL_INT(now_ns)), any);
}

struct error *symbol_files_removable_bytes(Store *store, Transaction *transaction, int64_t *bytes)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	int64_t recording = 0;

	TRY(any_recording(transaction, now_ns, &recording));
	return transaction_get(
		transaction, "SELECT COALESCE(SUM(size), 0) FROM symbol_files WHERE arrival < $1",
		SQL_ARGS(SQL_INT(recording ? now_ns - OFFER_LASTS_NS : INT64_MAX)), bytes);
}

static struct error *lower_to_safe(Store *store, Transaction *transaction, int64_t *before_ns)
{
	int64_t now_ns = catalog_now(store->catalog, NULL);
	int64_t oldest_pack = INT64_MAX;
	int64_t recording = 0;

	TRY(transaction_get(
		transaction,
		"SELECT MIN(first_arrival) FROM objects WHERE level = 0 AND damaged = 0",
		SQL_NO_ARGS, &oldest_pack));
	TRY(any_recording(transaction, now_ns, &recording));
	if (recording || oldest_pack != INT64_MAX)
		*before_ns = MIN(*before_ns, MIN(now_ns, oldest_pack) - OFFER_LASTS_NS);
	return NULL;
}

static struct error *find_unused(Store *store, int64_t before_ns, struct unused_symbols *unused)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func(g_free);

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(lower_to_safe(store, transaction, &before_ns));
	TRY(transaction_run(transaction,
			    "SELECT DISTINCT module FROM symbol_files WHERE " IS_UNUSED,
			    SQL_ARGS(SQL_INT(before_ns)), sql_take_text, modules));
	TRY(retired_mark(store, transaction, &unused->mark));
	unused->before_ns = before_ns;
	unused->modules = modules->len ? g_steal_pointer(&modules) : NULL;
	return NULL;
}

/* A module may have been offered or sampled since it was found. */
static struct error *take_out_of_catalog(Store *store, struct unused_symbols *unused, GArray *files)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(lower_to_safe(store, transaction, &unused->before_ns));
	for (unsigned i = 0; i < unused->modules->len; i++)
		TRY(transaction_run(
			transaction,
			"DELETE FROM symbol_files WHERE module = $2 AND " IS_UNUSED
			" RETURNING object, size",
			SQL_ARGS(SQL_INT(unused->before_ns), SQL_TEXT(unused->modules->pdata[i])),
			take_file, files));
	return retired_commit(store, &transaction, files);
}

static struct error *remove_unless_read(Store *store, struct unused_symbols *unused)
{
	g_autoptr(GArray) files = stored_objects_new();
	uint64_t bytes = 0;
	int64_t in_use = 0;

	if (!unused->modules)
		return NULL;
	TRY(retired_in_use(store, unused->mark, &in_use));
	if (in_use)
		return NULL;
	TRY(take_out_of_catalog(store, unused, files));
	g_clear_pointer(&unused->modules, g_ptr_array_unref);
	for (unsigned i = 0; i < files->len; i++)
		bytes += stored_object_at(files, i)->size;
	if (files->len)
		log_info("removed %u symbol files that no sample refers to (%" PRIu64 " bytes)",
			 files->len, bytes);
	return NULL;
}

/* Those that wait keep their mark, or a steady flow of queries would save them for ever. */
struct error *symbol_files_remove_unused(Store *store, int64_t before_ns)
{
	struct unused_symbols *unused = &store->unused_symbols;

	TRY(remove_unless_read(store, unused));
	if (unused->modules)
		return NULL;
	TRY(find_unused(store, before_ns, unused));
	return remove_unless_read(store, unused);
}
