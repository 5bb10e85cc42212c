/*
 * Measures what --max-disk counts. The objects' sizes come from one snapshot of the catalog,
 * because a walk of their folders beside compaction would count samples twice, or not at all.
 */
#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#include "collector/store/disk_space.h"
#include "collector/store/store_private.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

/* Rounded up to blocks of $1 bytes. */
#define SUM_OF_SIZES "CAST(SUM((size + $1 - 1) / $1 * $1) AS BIGINT)"

struct listed {
	int64_t packs, segments; /* a damaged pack stays as it is, and counts as a segment */
	int64_t symbols, removable_symbols;
};

static struct error *read_catalog(Store *store, struct listed *listed)
{
	struct sql_arguments block = SQL_ARGS(SQL_INT(store->options.apart ? 1 : DISK_BLOCK));
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_get(transaction,
			    "SELECT " SUM_OF_SIZES " FROM objects WHERE level = 0 AND damaged = 0",
			    block, &listed->packs));
	if (!store->options.max_disk)
		return NULL;
	TRY(transaction_get(transaction, "SELECT " SUM_OF_SIZES " FROM objects WHERE " IS_SETTLED,
			    block, &listed->segments));
	TRY(transaction_get(transaction, "SELECT " SUM_OF_SIZES " FROM symbol_files", block,
			    &listed->symbols));
	return symbol_files_removable_bytes(store, transaction, &listed->removable_symbols);
}

static bool is_folder_of_objects(const FTSENT *entry)
{
	return entry->fts_level == 2 && g_str_equal(entry->fts_parent->fts_name, OBJECTS_FOLDER) &&
	       g_strv_contains(inventory_folders, entry->fts_name);
}

/*
 * The larger of what du counts and what du --apparent-size does, file by file. It enters the
 * folders of objects only if there is an objects to add their files to.
 */
static struct error *walk_directory(const char *path, int64_t *others, int64_t *objects)
{
	char *roots[] = { (char *)path, NULL };
	g_autoptr(FTS) walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
	FTSENT *entry;

	if (!walk)
		return error_errno(errno, "measuring %s", path);
	while ((entry = fts_read(walk))) {
		if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS ||
		    entry->fts_info == FTS_ERR)
			continue;

		bool is_object =
			objects && entry->fts_level == 3 && is_folder_of_objects(entry->fts_parent);
		*(is_object ? objects : others) +=
			MAX(entry->fts_statp->st_size, entry->fts_statp->st_blocks * S_BLKSIZE);
		if (!objects && is_folder_of_objects(entry))
			fts_set(walk, entry, FTS_SKIP);
	}
	return NULL;
}

struct error *usage_measure(Store *store, bool with_orphans)
{
	struct ledger *ledger = &store->ledger;
	int64_t retired = (int64_t)pin_board_retired_bytes(store->pins);
	struct listed listed = { 0 };
	int64_t others = 0;
	int64_t files = 0;

	/* Read first: a write that ends during the measurement may be missed by it. */
	g_mutex_lock(&ledger->lock);
	int64_t measured = ledger->unmeasured;
	uint64_t charges = ledger->charges;
	for (enum room_use use = 0; use < ROOM_USES; use++)
		with_orphans &= !ledger->held[use];
	g_mutex_unlock(&ledger->lock);

	TRY(read_catalog(store, &listed));
	if (store->options.max_disk && !store->options.apart)
		TRY(walk_directory(store->options.directory, &others,
				   with_orphans ? &files : NULL));

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ledger->lock);
	/* An orphan can be told from a new object only while nothing is written. */
	if (with_orphans && charges == ledger->charges)
		ledger->orphans =
			MAX(0, files - listed.packs - listed.segments - listed.symbols - retired);
	others += ledger->orphans + listed.symbols;
	ledger->usage = (struct usage){ .settled = others + listed.segments,
					.removable = listed.segments + listed.removable_symbols,
					.packs = listed.packs };
	ledger->unmeasured -= measured;
	ledger->measured_us = g_get_monotonic_time();
	store->sample_room =
		store->options.max_disk - MIN(store->options.max_disk, (uint64_t)others);
	return NULL;
}
