/*
 * Accounts for disk space, under --max-disk and on the file system. Every write reserves its bytes
 * first, and a measurement from time to time replaces the reservations that have ended.
 *
 * Only settled bytes, those that compaction will not shrink, make retention remove anything. Packs
 * take at most a third of what is free, so that compaction and symbol files always find room, and
 * ingest waits beyond that. A full file system never makes retention remove anything, because
 * another program may have filled it.
 *
 * Sums are written before the samples that they replace can go. So the room for one sums segment
 * counts as taken for every other write.
 */
#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "collector/objects/disk_space.h"
#include "collector/store/store_private.h"
#include "shared/files.h"

enum {
	/* What the commit of one object may add to the catalog and its log. */
	CATALOG_GROWTH = 48 << 10,
	/* Divisors of sample_capacity. With less free, packs would be compacted one by one. */
	WORKING_SHARE = 64,
	/* A removal frees this much more, so that the next write does not need another. */
	EXTRA_SHARE = 32,
	/* No segment is made larger. */
	SUMS_ROOM_SHARE = 16,
	POLL_US = 100000,
	/* Other collectors fill the same space, unseen until the next measurement. */
	SHARED_MEASURE_US = G_USEC_PER_SEC,
	SHARED_SHARE = 16,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

/* What writing an object of this size takes until it is committed. */
static int64_t cost_of(const Store *store, enum space_use use, uint64_t size)
{
	uint64_t moving = use == SPACE_PACK ? 0 : MIN(size, OBJECT_MOVE_STEP);

	return (int64_t)(store->options.has_remote ? size : size + moving + CATALOG_GROWTH);
}

struct listed_bytes {
	int64_t packs, segments; /* a damaged pack stays as it is, and counts as a segment */
	int64_t symbols, removable_symbols;
	int64_t largest_sums; /* that a job may have to write */
};

static struct error *read_catalog(Store *store, struct listed_bytes *listed)
{
	int64_t block_size = store->options.has_remote ? 1 : DISK_BLOCK;
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_sum_waiting_packs(transaction, block_size, &listed->packs));
	if (!store->options.max_disk)
		return NULL;
	TRY(catalog_sum_settled_objects(transaction, block_size, &listed->segments,
					&listed->symbols));

	struct object_totals totals = { 0 };
	if (!store->options.has_remote)
		TRY(catalog_get_object_totals(transaction, &totals));
	listed->largest_sums =
		MAX(totals.largest_segment_bytes, MIN(totals.sums_bytes, SUMS_BYTES_MAX));
	return retention_removable_symbol_bytes(store, transaction, &listed->removable_symbols);
}

static bool is_folder_of_objects(const FTSENT *entry)
{
	return entry->fts_level == 2 && g_str_equal(entry->fts_parent->fts_name, OBJECTS_FOLDER) &&
	       g_strv_contains(objects_data_folders, entry->fts_name);
}

/*
 * Sums the larger of each file's allocated and apparent size. It skips the folders of objects if
 * objects is NULL.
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
		/* Reservations cover what is in scratch directories. */
		if (entry->fts_level == 1 && g_str_has_prefix(entry->fts_name, SCRATCH_PREFIX)) {
			fts_set(walk, entry, FTS_SKIP);
			continue;
		}

		bool is_object =
			objects && entry->fts_level == 3 && is_folder_of_objects(entry->fts_parent);
		*(is_object ? objects : others) +=
			MAX(entry->fts_statp->st_size, entry->fts_statp->st_blocks * S_BLKSIZE);
		if (!objects && is_folder_of_objects(entry))
			fts_set(walk, entry, FTS_SKIP);
	}
	return NULL;
}

/*
 * The objects' sizes come from one snapshot of the catalog, because a walk of their folders beside
 * compaction would count samples twice, or not at all.
 */
struct error *space_measure(Store *store, bool with_orphans)
{
	struct ledger *ledger = &store->ledger;
	int64_t retired = (int64_t)pin_table_retired_bytes(store->pins);
	struct listed_bytes listed = { 0 };
	int64_t others = 0;
	int64_t files = 0;

	/* Read first: a write that ends during the measurement may be missed by it. */
	g_mutex_lock(&ledger->lock);
	int64_t measured = ledger->unmeasured;
	uint64_t charges = ledger->charges;
	for (enum space_use use = 0; use < SPACE_USES; use++)
		with_orphans &= !ledger->held[use];
	g_mutex_unlock(&ledger->lock);

	TRY(read_catalog(store, &listed));
	if (store->options.max_disk && !store->options.has_remote)
		TRY(walk_directory(store->options.directory, &others,
				   with_orphans ? &files : NULL));

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ledger->lock);
	/* An orphan can be told from a new object only while nothing is written. */
	if (with_orphans && charges == ledger->charges)
		ledger->orphans =
			MAX(0, files - listed.packs - listed.segments - listed.symbols - retired);
	others += ledger->orphans + listed.symbols;
	store->sample_capacity =
		store->options.max_disk - MIN(store->options.max_disk, (uint64_t)others);

	int64_t sums_size =
		MIN(listed.largest_sums, (int64_t)(store->sample_capacity / SUMS_ROOM_SHARE));
	int64_t sums_room = sums_size ? cost_of(store, SPACE_SEGMENT, sums_size) : 0;
	ledger->usage =
		(struct usage){ .settled = others + listed.segments + sums_room,
				.removable = listed.segments + listed.removable_symbols + sums_room,
				.sums_room = sums_room,
				.packs = listed.packs };
	ledger->unmeasured -= measured;
	ledger->measured_us = g_get_monotonic_time();
	return NULL;
}

/* The ledger and the file system at one instant. */
struct space_view {
	int64_t limit; /* or 0 */
	int64_t settled, removable, packs, retired;
	int64_t sums_room;         /* a part of settled */
	int64_t segments, symbols; /* being written */
	int64_t unwritten;         /* at most */
	int64_t scratch;           /* of queries, which gives way to any write */
	bool scratch_counts;       /* towards the limit */
	int64_t disk_spare;        /* above the reserve; may be negative */
	int64_t disk_reserve;
	bool remote; /* the objects are not on this disk */
};

static int64_t used_bytes(const struct space_view *view)
{
	return view->settled + view->packs + view->retired + view->segments + view->symbols +
	       (view->scratch_counts ? view->scratch : 0);
}

/* The caller holds the ledger's lock. */
static struct space_view view_locked(Store *store)
{
	const struct ledger *ledger = &store->ledger;
	struct disk_space disk = disk_space_of(store->options.directory);
	struct space_view view = {
		.limit = (int64_t)MIN(store->options.max_disk, INT64_MAX / 4),
		.settled = ledger->usage.settled,
		.removable = ledger->usage.removable,
		.sums_room = ledger->usage.sums_room,
		.packs = ledger->usage.packs + ledger->unmeasured + ledger->held[SPACE_PACK],
		.retired = store->options.has_remote
				   ? 0
				   : (int64_t)pin_table_retired_bytes(store->pins),
		.segments = ledger->held[SPACE_SEGMENT],
		.symbols = ledger->held[SPACE_SYMBOLS],
		.scratch = ledger->scratch,
		.scratch_counts = !store->options.has_remote,
		.remote = objects_are_remote(store->objects),
	};

	/* If the file system can hold all of --max-disk, the user has chosen what stays free. */
	bool chosen = view.limit && !store->options.has_remote &&
		      view.limit <= used_bytes(&view) + disk.available - disk.least_reserve;
	view.unwritten =
		view.segments + view.symbols + (view.remote ? 0 : ledger->held[SPACE_PACK]);
	view.disk_reserve = chosen ? disk.least_reserve : disk.reserve;
	view.disk_spare = disk.available - view.disk_reserve;
	return view;
}

static struct space_view view_now(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);

	return view_locked(store);
}

static int64_t growth_of(const Reservation *reservation, uint64_t size)
{
	return MAX(0, cost_of(reservation->store, reservation->use, size) - reservation->charged);
}

/* Whether more bytes fit, with leave bytes still free. */
static bool fits(const struct space_view *view, enum space_use use, int64_t more, int64_t leave)
{
	if (view->limit && used_bytes(view) + more + leave > view->limit)
		return false;
	if (view->remote)
		return use == SPACE_PACK || view->unwritten + more <= view->disk_spare;
	return view->unwritten + more + leave <= view->disk_spare;
}

/* A write leaves the space that compacting the packs needs. A lone pack only has to fit. */
static int64_t headroom_for(const struct space_view *view, const Reservation *reservation,
			    int64_t more)
{
	if (reservation->use == SPACE_PACK)
		return view->packs ? 2 * (view->packs + more) : 0;
	return reservation->replaced_bytes ? 0 : view->packs;
}

static void charge(Reservation *reservation, int64_t more)
{
	struct ledger *ledger = &reservation->store->ledger;

	reservation->charged += more;
	ledger->held[reservation->use] += more;
	ledger->charges++;
}

static void charge_anyway(Reservation *reservation, int64_t more)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&reservation->store->ledger.lock);

	charge(reservation, more);
}

static bool charge_if_it_fits(Reservation *reservation, int64_t more)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&reservation->store->ledger.lock);
	struct space_view view = view_locked(reservation->store);
	bool fit = fits(&view, reservation->use, more, headroom_for(&view, reservation, more));

	if (fit)
		charge(reservation, more);
	return fit;
}

void reservation_clear(Reservation *reservation)
{
	if (!reservation->charged)
		return;

	struct ledger *ledger = &reservation->store->ledger;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&ledger->lock);
	ledger->held[reservation->use] -= reservation->charged;
	ledger->unmeasured += reservation->charged;
	reservation->charged = 0;
}

void reservation_cover_sources(Reservation *reservation, uint64_t bytes)
{
	charge_anyway(reservation, (int64_t)bytes);
}

/* What would be in use with more bytes reserved, once other packs and retired objects are gone. */
static int64_t lasting_bytes(const struct space_view *view, const Reservation *reservation,
			     int64_t more)
{
	int64_t own = reservation->charged + (int64_t)reservation->replaced_bytes + more;

	/* Uploads at the same time may well be of the same file. */
	return view->settled + own + (reservation->use == SPACE_SYMBOLS ? 0 : view->symbols);
}

static bool removal_can_help(const struct space_view *view, int64_t lasting)
{
	return lasting - view->removable <= view->limit;
}

/* The bytes that retention is to remove; 0 if it need not, or if that would not be enough. */
static int64_t excess_of(const struct space_view *view, const Reservation *reservation,
			 int64_t more)
{
	int64_t capacity = (int64_t)reservation->store->sample_capacity;
	int64_t lasting = lasting_bytes(view, reservation, more);
	int64_t working = reservation->use == SPACE_SEGMENT ? 0 : capacity / WORKING_SHARE;

	if (!view->limit || lasting + working <= view->limit || !removal_can_help(view, lasting))
		return 0;
	return lasting + working - view->limit + capacity / EXTRA_SHARE;
}

static struct error *vacuum_and_measure(Store *store, struct space_view *view)
{
	TRY(catalog_vacuum(store->catalog));
	TRY(space_measure(store, true));
	*view = view_now(store);
	return NULL;
}

/* Deletes retired objects that slow readers still pin, if that frees enough. */
static void reclaim_from_readers(const struct space_view *view, const Reservation *reservation,
				 int64_t more)
{
	Store *store = reservation->store;
	int64_t lasting = lasting_bytes(view, reservation, more);
	int64_t over_limit = view->limit ? lasting + view->retired - view->limit : 0;
	int64_t over_disk = more - view->disk_spare - view->packs;
	int64_t lacking = MAX(over_limit, over_disk);

	if (lacking > 0 && lacking <= view->retired)
		pin_table_reclaim(store->pins, (uint64_t)lacking, &store->query_memory);
}

/* Empties the scratch files if they alone are in the way. Compaction cannot wait for more. */
static void reclaim_scratch(const Reservation *reservation, int64_t more)
{
	struct space_view view = view_now(reservation->store), emptied = view;
	int64_t leave = headroom_for(&view, reservation, more);

	emptied.disk_spare += view.scratch;
	emptied.scratch = 0;
	if (!fits(&view, reservation->use, more, leave) &&
	    (reservation->use == SPACE_SEGMENT || fits(&emptied, reservation->use, more, leave)))
		scratch_files_empty(reservation->store);
}

/* Takes the room for sums back from queries and slow readers. */
static void reclaim_sums_room(Store *store)
{
	struct space_view view = view_now(store);

	if (view.scratch && view.scratch_counts && used_bytes(&view) > view.limit) {
		scratch_files_empty(store);
		view = view_now(store);
	}
	if (view.retired && used_bytes(&view) > view.limit)
		pin_table_reclaim(store->pins,
				  (uint64_t)MIN(view.retired, used_bytes(&view) - view.limit),
				  &store->query_memory);
}

/* Frees what can be freed at once. The caller holds space_lock, and has measured. */
static struct error *free_space(const Reservation *reservation, int64_t more)
{
	Store *store = reservation->store;
	struct space_view view = view_now(store);

	if (view.limit && lasting_bytes(&view, reservation, more) +
					  (int64_t)store->sample_capacity / WORKING_SHARE >
				  view.limit)
		TRY(vacuum_and_measure(store, &view));
	for (bool progress = true; progress && excess_of(&view, reservation, more);) {
		reclaim_sums_room(store);
		TRY(retention_make_room(store, (uint64_t)excess_of(&view, reservation, more),
					&progress));
		TRY(vacuum_and_measure(store, &view));
	}
	reclaim_scratch(reservation, more);
	view = view_now(store);
	reclaim_from_readers(&view, reservation, more);
	return NULL;
}

static struct error *no_room_under_limit(const Store *store, const struct space_view *view,
					 int64_t more)
{
	return error_new(ERROR_NO_SPACE,
			 "no room for %" PRId64 " more bytes: %s holds %" PRId64
			 " that cannot be removed now, and --max-disk is %" PRId64,
			 more,
			 store->options.has_remote ? "the object store" : store->options.directory,
			 used_bytes(view), view->limit);
}

static struct error *no_room_on_disk(const Store *store, const struct space_view *view,
				     int64_t more)
{
	return error_new(
		ERROR_NO_SPACE,
		"no room for %" PRId64 " more bytes: the file system of %s has %" PRId64
		" free, and the collector leaves %" PRId64
		"; free some, or have old samples removed with a lower --max-disk or --retain",
		more, store->options.directory, view->disk_spare + view->disk_reserve,
		view->disk_reserve);
}

/* Fails if no compaction, removal or end of a download can satisfy the reservation. */
static struct error *check_feasible(const struct space_view *view, const Reservation *reservation,
				    int64_t more)
{
	int64_t shrinkable = view->remote ? 0 : view->packs + view->retired;

	if (view->limit && !removal_can_help(view, lasting_bytes(view, reservation, more)))
		return no_room_under_limit(reservation->store, view, more);
	if (!(view->remote && reservation->use == SPACE_PACK) &&
	    more > view->disk_spare + shrinkable + view->segments + view->scratch)
		return no_room_on_disk(reservation->store, view, more);
	return NULL;
}

/* Fails if the reservation does not fit, and nothing under way will make room for it. */
static struct error *check_worth_waiting(const Reservation *reservation, int64_t more)
{
	Store *store = reservation->store;
	struct space_view view = view_now(store);
	int64_t leave = headroom_for(&view, reservation, more);

	TRY(check_feasible(&view, reservation, more));
	if ((view.packs && !store->compaction_failing) || view.retired || view.scratch ||
	    view.segments + view.symbols > reservation->charged ||
	    fits(&view, reservation->use, more, leave))
		return NULL;
	return view.limit && used_bytes(&view) + more + leave > view.limit
		       ? no_room_under_limit(store, &view, more)
		       : no_room_on_disk(store, &view, more);
}

static struct error *catching_up(void)
{
	struct error *err =
		error_new(ERROR_UNAVAILABLE, "the collector is making room for more data");

	err->errnum = EAGAIN;
	return err;
}

bool store_is_catching_up(const struct error *err)
{
	return err->code == ERROR_UNAVAILABLE && err->errnum == EAGAIN;
}

static bool measurement_is_stale(Store *store, int64_t more)
{
	const struct ledger *ledger = &store->ledger;

	if (!store->lease || !store->options.max_disk)
		return false;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);
	struct space_view view = view_locked(store);
	return g_get_monotonic_time() - ledger->measured_us > SHARED_MEASURE_US ||
	       ledger->unmeasured + more > (view.limit - used_bytes(&view)) / SHARED_SHARE;
}

static struct error *make_room(Reservation *reservation, int64_t more, bool *charged)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&reservation->store->space_lock);

	TRY(space_measure(reservation->store, false));
	*charged = charge_if_it_fits(reservation, more);
	if (*charged)
		return NULL;
	TRY(free_space(reservation, more));
	*charged = charge_if_it_fits(reservation, more);
	return NULL;
}

static void wait_for_compaction(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);

	g_cond_wait_until(&store->ledger.compacted, &store->ledger.lock,
			  g_get_monotonic_time() + POLL_US);
}

struct error *reservation_grow(Reservation *reservation, uint64_t size, int64_t deadline_us)
{
	Store *store = reservation->store;
	int64_t more = growth_of(reservation, size);

	TRY(store_prepare(store));
	if (!more || (!measurement_is_stale(store, more) && charge_if_it_fits(reservation, more)))
		return NULL;
	for (;;) {
		bool charged = false;

		TRY(make_room(reservation, more, &charged));
		if (charged)
			return NULL;
		/* Compaction is the way out of a full disk, and so may use the reserve. */
		if (reservation->use == SPACE_SEGMENT) {
			charge_anyway(reservation, more);
			return NULL;
		}
		store_compact_urgently(store);
		TRY(check_worth_waiting(reservation, more));
		if (store->stopping)
			return error_new(ERROR_UNAVAILABLE, "the collector is shutting down");
		if (g_get_monotonic_time() >= deadline_us)
			return catching_up();
		wait_for_compaction(store);
	}
}

struct error *reservation_try_grow(Reservation *reservation, uint64_t size)
{
	Store *store = reservation->store;
	int64_t more = growth_of(reservation, size);

	if (!more || charge_if_it_fits(reservation, more))
		return NULL;
	if (reservation->use == SPACE_SEGMENT)
		return catching_up();

	struct space_view view = view_now(store);
	struct error *err = check_feasible(&view, reservation, more);
	/* A body of unknown size is refused again and again unless the room grows fast. */
	if (!err)
		store->wanted_bytes = reservation->charged ? 2 * size : size;
	store_compact_urgently(store);
	return err ?: catching_up();
}

struct error *reservation_grow_for_sums(Reservation *reservation, uint64_t size)
{
	Store *store = reservation->store;
	int64_t more = growth_of(reservation, size);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);
	struct space_view view = view_locked(store);
	int64_t lasting =
		view.settled - view.sums_room + (store->compaction_failing ? view.packs : 0);

	/* Above a limit that has been lowered, sums are the way back under it. */
	if (!view.limit || store->options.has_remote || lasting > view.limit ||
	    used_bytes(&view) - view.sums_room + more <= view.limit) {
		charge(reservation, more);
		return NULL;
	}
	return lasting + reservation->charged + more > view.limit
		       ? no_room_under_limit(store, &view, more)
		       : catching_up();
}

uint64_t space_for_sums(Store *store)
{
	struct space_view view = view_now(store);
	int64_t spare = view.disk_spare - view.unwritten - (view.remote ? 0 : view.packs);

	if (view.limit && !store->options.has_remote)
		spare = MIN(spare, view.limit - used_bytes(&view) + view.sums_room);
	spare -= CATALOG_GROWTH;
	return (uint64_t)MAX(0, spare - MIN(spare / 2, OBJECT_MOVE_STEP));
}

uint64_t space_excess(Store *store)
{
	struct space_view view = view_now(store);

	return (uint64_t)excess_of(&view, &(Reservation){ store, SPACE_PACK }, 0);
}

struct error *space_enforce_limit(Store *store)
{
	uint64_t wanted = atomic_exchange(&store->wanted_bytes, 0);

	TRY(space_measure(store, !store->urgent));

	struct space_view view = view_now(store);
	if (wanted && !view.symbols)
		TRY(free_space(&(Reservation){ store, SPACE_SYMBOLS },
			       cost_of(store, SPACE_SYMBOLS, wanted)));

	Reservation nothing = { store, SPACE_SEGMENT };
	int64_t commit = cost_of(store, SPACE_SEGMENT, 0);
	if (!view.limit || used_bytes(&view) + commit <= view.limit)
		return NULL;
	TRY(free_space(&nothing, commit));
	view = view_now(store);
	return view.settled - view.sums_room > view.limit
		       ? no_room_under_limit(store, &view, commit)
		       : NULL;
}

struct error *space_after_compaction(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->space_lock);

	TRY(space_measure(store, false));
	g_cond_broadcast(&store->ledger.compacted);
	return NULL;
}

uint64_t store_spare_bytes(Store *store)
{
	struct space_view view = view_now(store);
	int64_t spare = view.remote ? INT64_MAX : view.disk_spare - view.unwritten - view.packs;

	if (view.limit)
		spare = MIN(spare, view.limit - used_bytes(&view) - view.packs);
	return (uint64_t)MAX(0, spare);
}

bool space_reserve_scratch(Store *store, int64_t bytes)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);
	struct space_view view = view_locked(store);
	int64_t spare = view.disk_spare - view.unwritten - view.packs;

	if (view.limit && view.scratch_counts)
		spare = MIN(spare, view.limit - used_bytes(&view) - view.packs);
	if (view.scratch + bytes > spare - bytes)
		return false;
	store->ledger.scratch += bytes;
	return true;
}

void space_release_scratch(Store *store, int64_t bytes)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);

	store->ledger.scratch -= bytes;
}

uint64_t space_for_merge(Store *store)
{
	struct space_view view = view_now(store);
	int64_t spare = MIN((int64_t)store_spare_bytes(store), view.disk_spare - view.unwritten);

	return (uint64_t)MAX(0, spare / 2 - CATALOG_GROWTH - OBJECT_MOVE_STEP);
}

int64_t store_disk_spare_bytes(Store *store)
{
	return view_now(store).disk_spare;
}
