/*
 * Shares out the room under --max-disk and on the file system. Every write reserves its bytes
 * first.
 *
 * Only settled bytes, those that compaction will not shrink, make retention remove anything. Packs
 * take at most a third of what is free, so that compaction and symbol files always find room, and
 * ingest waits beyond that. The file system's free space never removes anything: it may be another
 * program that has taken it.
 */
#include <errno.h>
#include <inttypes.h>

#include "collector/store/disk_space.h"
#include "collector/store/store_private.h"

enum {
	/* What the commit of one object may add to the catalog and its log. */
	CATALOG_GROWTH = 48 << 10,
	/* Shares of the room for samples. With less free, packs would be compacted one by one. */
	WORKING_SHARE = 64,
	/* A removal frees this much more, so that the next write does not need another. */
	EXTRA_SHARE = 32,
	POLL_US = 100000,
	/* Other collectors fill the same room, unseen until the next measurement. */
	SHARED_MEASURE_US = G_USEC_PER_SEC,
	SHARED_SHARE = 16,
};

/* The ledger and the disk at one instant. */
struct view {
	int64_t limit; /* or 0 */
	int64_t settled, removable, packs, retired;
	int64_t segments, symbols; /* being written */
	int64_t unwritten;         /* at most */
	int64_t disk_spare;        /* above the reserve; may be negative */
	int64_t disk_reserve;
	bool remote; /* the objects are not on this disk */
};

static int64_t used_bytes(const struct view *view)
{
	return view->settled + view->packs + view->retired + view->segments + view->symbols;
}

/* The caller holds the ledger's lock. */
static struct view view_of(Store *store)
{
	const struct ledger *ledger = &store->ledger;
	struct disk_space disk = disk_space_of(store->options.directory);
	struct view view = {
		.limit = (int64_t)MIN(store->options.max_disk, INT64_MAX / 4),
		.settled = ledger->usage.settled,
		.removable = ledger->usage.removable,
		.packs = ledger->usage.packs + ledger->unmeasured + ledger->held[ROOM_PACK],
		.retired = store->options.apart ? 0 : (int64_t)pin_board_retired_bytes(store->pins),
		.segments = ledger->held[ROOM_SEGMENT],
		.symbols = ledger->held[ROOM_SYMBOLS],
		.remote = objects_are_remote(store->objects),
	};

	/* A --max-disk that the file system can hold is the user's own choice of a reserve. */
	bool chosen = view.limit && !store->options.apart &&
		      view.limit <= used_bytes(&view) + disk.available - disk.least_reserve;
	view.unwritten = view.segments + view.symbols + (view.remote ? 0 : ledger->held[ROOM_PACK]);
	view.disk_reserve = chosen ? disk.least_reserve : disk.reserve;
	view.disk_spare = disk.available - view.disk_reserve;
	return view;
}

static struct view view_now(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->ledger.lock);

	return view_of(store);
}

/* What writing an object of this size takes until it is committed. */
static int64_t cost_of(const Store *store, enum room_use use, uint64_t size)
{
	uint64_t moving = use == ROOM_PACK ? 0 : MIN(size, OBJECT_MOVE_STEP);

	return (int64_t)(store->options.apart ? size : size + moving + CATALOG_GROWTH);
}

static int64_t growth_of(const Reservation *reservation, uint64_t size)
{
	return MAX(0, cost_of(reservation->store, reservation->use, size) - reservation->charged);
}

/* Whether more bytes fit, and leave so many others free. */
static bool fits(const struct view *view, enum room_use use, int64_t more, int64_t leave)
{
	if (view->limit && used_bytes(view) + more + leave > view->limit)
		return false;
	if (view->remote)
		return use == ROOM_PACK || view->unwritten + more <= view->disk_spare;
	return view->unwritten + more + leave <= view->disk_spare;
}

/* All but the compaction of packs leave the room that it needs. A lone pack only has to fit. */
static int64_t must_leave(const struct view *view, const Reservation *reservation, int64_t more)
{
	if (reservation->use == ROOM_PACK)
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
	struct view view = view_of(reservation->store);
	bool fit = fits(&view, reservation->use, more, must_leave(&view, reservation, more));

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

/* What would be in use with more bytes for this reservation, once other packs and readers are gone.
 */
static int64_t lasting_bytes(const struct view *view, const Reservation *reservation, int64_t more)
{
	int64_t own = reservation->charged + (int64_t)reservation->replaced_bytes + more;

	/* Uploads at the same time may well be of the same file. */
	return view->settled + own + (reservation->use == ROOM_SYMBOLS ? 0 : view->symbols);
}

static bool removal_can_help(const struct view *view, int64_t lasting)
{
	return lasting - view->removable <= view->limit;
}

/* The bytes that retention is to remove; 0 if it need not, or if that would not be enough. */
static int64_t excess_of(const struct view *view, const Reservation *reservation, int64_t more)
{
	int64_t room = (int64_t)reservation->store->sample_room;
	int64_t lasting = lasting_bytes(view, reservation, more);
	int64_t working = reservation->use == ROOM_SEGMENT ? 0 : room / WORKING_SHARE;

	if (!view->limit || lasting + working <= view->limit || !removal_can_help(view, lasting))
		return 0;
	return lasting + working - view->limit + room / EXTRA_SHARE;
}

static struct error *measure_closely(Store *store, struct view *view)
{
	TRY(catalog_trim(store->catalog));
	TRY(usage_measure(store, true));
	*view = view_now(store);
	return NULL;
}

/* Takes away from slow readers what has left the catalog, if that is what stands in the way. */
static void reclaim_from_readers(const struct view *view, const Reservation *reservation,
				 int64_t more)
{
	Store *store = reservation->store;
	int64_t lasting = lasting_bytes(view, reservation, more);
	int64_t over_limit = view->limit ? lasting + view->retired - view->limit : 0;
	int64_t over_disk = more - view->disk_spare - view->packs;
	int64_t lacking = MAX(over_limit, over_disk);

	if (lacking > 0 && lacking <= view->retired)
		pin_board_reclaim(store->pins, (uint64_t)lacking, &store->query_memory);
}

/* Frees what can be freed at once. The caller holds room, and has measured. */
static struct error *free_room(const Reservation *reservation, int64_t more)
{
	Store *store = reservation->store;
	struct view view = view_now(store);

	if (view.limit &&
	    lasting_bytes(&view, reservation, more) + (int64_t)store->sample_room / WORKING_SHARE >
		    view.limit)
		TRY(measure_closely(store, &view));
	for (bool removed = true; removed && excess_of(&view, reservation, more);) {
		TRY(retention_remove_oldest(store, (uint64_t)excess_of(&view, reservation, more),
					    &removed));
		TRY(measure_closely(store, &view));
	}
	reclaim_from_readers(&view, reservation, more);
	return NULL;
}

static struct error *no_room_under_limit(const Store *store, const struct view *view, int64_t more)
{
	return error_new(ERROR_NO_SPACE,
			 "no room for %" PRId64 " more bytes: %s holds %" PRId64
			 " that cannot be removed now, and --max-disk is %" PRId64,
			 more, store->options.apart ? "the object store" : store->options.directory,
			 used_bytes(view), view->limit);
}

static struct error *no_room_on_disk(const Store *store, const struct view *view, int64_t more)
{
	return error_new(
		ERROR_NO_SPACE,
		"no room for %" PRId64 " more bytes: the file system of %s has %" PRId64
		" free, and the collector leaves %" PRId64
		"; free some, or have old samples removed with a lower --max-disk or --retain",
		more, store->options.directory, view->disk_spare + view->disk_reserve,
		view->disk_reserve);
}

/* The error of a reservation that no compaction, removal or end of a download can satisfy. */
static struct error *check_feasible(const struct view *view, const Reservation *reservation,
				    int64_t more)
{
	int64_t shrinkable = view->remote ? 0 : view->packs + view->retired;

	if (view->limit && !removal_can_help(view, lasting_bytes(view, reservation, more)))
		return no_room_under_limit(reservation->store, view, more);
	if (!(view->remote && reservation->use == ROOM_PACK) &&
	    more > view->disk_spare + shrinkable + view->segments)
		return no_room_on_disk(reservation->store, view, more);
	return NULL;
}

/* The error of a reservation that does not fit, and for which nothing under way will make room. */
static struct error *check_worth_waiting(const Reservation *reservation, int64_t more)
{
	Store *store = reservation->store;
	struct view view = view_now(store);
	int64_t leave = must_leave(&view, reservation, more);

	TRY(check_feasible(&view, reservation, more));
	if ((view.packs && !store->compaction_failing) || view.retired ||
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
	struct view view = view_of(store);
	return g_get_monotonic_time() - ledger->measured_us > SHARED_MEASURE_US ||
	       ledger->unmeasured + more > (view.limit - used_bytes(&view)) / SHARED_SHARE;
}

static struct error *make_room(Reservation *reservation, int64_t more, bool *charged)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&reservation->store->room);

	TRY(usage_measure(reservation->store, false));
	*charged = charge_if_it_fits(reservation, more);
	if (*charged)
		return NULL;
	TRY(free_room(reservation, more));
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
		if (reservation->use == ROOM_SEGMENT) {
			charge_anyway(reservation, more);
			return NULL;
		}
		store_hurry(store);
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
	if (reservation->use == ROOM_SEGMENT)
		return catching_up();

	struct view view = view_now(store);
	struct error *err = check_feasible(&view, reservation, more);
	/* A body of unknown size is refused again and again unless the room grows fast. */
	if (!err)
		store->wanted_bytes = reservation->charged ? 2 * size : size;
	store_hurry(store);
	return err ?: catching_up();
}

struct error *room_enforce(Store *store)
{
	uint64_t wanted = atomic_exchange(&store->wanted_bytes, 0);

	TRY(usage_measure(store, !store->hurried));

	struct view view = view_now(store);
	if (wanted && !view.symbols)
		TRY(free_room(&(Reservation){ store, ROOM_SYMBOLS },
			      cost_of(store, ROOM_SYMBOLS, wanted)));

	Reservation nothing = { store, ROOM_SEGMENT };
	int64_t commit = cost_of(store, ROOM_SEGMENT, 0);
	if (!view.limit || used_bytes(&view) + commit <= view.limit)
		return NULL;
	TRY(free_room(&nothing, commit));
	view = view_now(store);
	return view.settled > view.limit ? no_room_under_limit(store, &view, commit) : NULL;
}

struct error *room_note_compaction(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->room);

	TRY(usage_measure(store, false));
	g_cond_broadcast(&store->ledger.compacted);
	return NULL;
}

uint64_t store_spare_bytes(Store *store)
{
	struct view view = view_now(store);
	int64_t spare = view.remote ? INT64_MAX : view.disk_spare - view.unwritten - view.packs;

	if (view.limit)
		spare = MIN(spare, view.limit - used_bytes(&view) - view.packs);
	return (uint64_t)MAX(0, spare);
}

uint64_t room_for_merge(Store *store)
{
	struct view view = view_now(store);
	int64_t spare = MIN((int64_t)store_spare_bytes(store), view.disk_spare - view.unwritten);

	return (uint64_t)MAX(0, spare / 2 - CATALOG_GROWTH - OBJECT_MOVE_STEP);
}

int64_t store_disk_spare_bytes(Store *store)
{
	return view_now(store).disk_spare;
}
