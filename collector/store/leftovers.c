/* What lies in the data directory, whether the catalog knows of it or not. */
#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "collector/store/store_private.h"
#include "shared/log.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

static struct error *add_found(void *found, const char *name, uint64_t size, int64_t written_ns)
{
	g_hash_table_insert(found, g_strdup(name), g_memdup2(&size, sizeof(size)));
	return NULL;
}

static struct error *remove_listed(void *found, const struct sql_value *row)
{
	g_hash_table_remove(found, row[0].text);
	return NULL;
}

static struct error *find_strays(Store *store, GHashTable *found)
{
	static const char *const folders[] = { "packs", "segments", "symbols" };
	g_autoptr(Transaction) transaction = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
		TRY(objects_list(store->objects, folders[i], add_found, found));
	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return transaction_run(transaction,
			       "SELECT name FROM objects UNION ALL SELECT object FROM symbol_files",
			       SQL_NO_ARGS, remove_listed, found);
}

/* After the first sweep a stray may be about to be committed: it goes once two sweeps saw it. */
struct error *leftovers_sweep(Store *store)
{
	g_autoptr(GHashTable) found =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	GHashTableIter strays;
	void *name;
	void *size;
	uint64_t bytes = 0;
	unsigned count = 0;

	TRY(find_strays(store, found));
	g_hash_table_iter_init(&strays, found);
	while (g_hash_table_iter_next(&strays, &name, &size)) {
		if (store->swept && !g_hash_table_contains(store->strays, name))
			continue;
		pins_retire(store->pins, name, *(uint64_t *)size);
		bytes += *(uint64_t *)size;
		count++;
	}
	if (count)
		log_info("removed %u files that unfinished writes left (%" PRIu64 " bytes)", count,
			 bytes);
	g_hash_table_unref(store->strays);
	store->strays = g_steal_pointer(&found);
	return NULL;
}

/* The larger of what du counts and what du --apparent-size does, file by file. */
struct error *directory_measure(const char *path, uint64_t *bytes)
{
	char *roots[] = { (char *)path, NULL };
	g_autoptr(FTS) walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	const FTSENT *entry;

	if (!walk)
		return error_errno(errno, "measuring %s", path);
	*bytes = 0;
	while ((entry = fts_read(walk))) {
		if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS &&
		    entry->fts_info != FTS_ERR)
			*bytes += MAX(entry->fts_statp->st_size,
				      entry->fts_statp->st_blocks * S_BLKSIZE);
	}
	return NULL;
}
