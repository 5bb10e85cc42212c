#include <malloc.h>

#include "collector/store/pairing.h"
#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

#define DEFAULT_RETAIN_NS (NS_PER_SECOND * 30 * 24 * 3600)
#define SWEEP_INTERVAL_NS (600 * NS_PER_SECOND)

enum {
	DEFAULT_MEMORY = 320 << 20
};

/*
 * Nothing is written before this has succeeded. So whatever a sweep of the data directory finds
 * then was left by a crash, and can go without a commit, for which a full disk has no room.
 */
static struct error *prepare(Store *store)
{
	if (store->prepared)
		return NULL;
	TRY(store->options.apart ? pairing_check(store->catalog, store->objects, true)
				 : leftovers_sweep(store, true));
	store->prepared = true;
	return NULL;
}

struct error *store_prepare(Store *store)
{
	/* Removing old data holds room for long, and then need not hold up ingest. */
	if (store->prepared)
		return NULL;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->room);
	return prepare(store);
}

void store_hurry(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->mutex);

	store->hurried = true;
	g_cond_signal(&store->wake);
}

static int64_t round_interval_ns(const Store *store)
{
	return CLAMP(store->options.retain_ns / 8, 100 * NS_PER_MS, 10 * NS_PER_SECOND);
}

static struct error *remove_old(Store *store, bool asked)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->room);
	bool taken;

	TRY(prepare(store));
	TRY(sharing_take_chore(store, "retention", asked ? 0 : round_interval_ns(store), &taken));
	if (taken)
		TRY(retention_expire(store));
	return taken || store->wanted_bytes ? room_enforce(store) : usage_measure(store, false);
}

static struct error *sweep(Store *store, bool asked)
{
	bool taken;

	if (!store->prepared)
		return NULL;
	TRY(sharing_take_chore(store, "sweep", asked ? 0 : SWEEP_INTERVAL_NS, &taken));
	return taken ? leftovers_sweep(store, false) : NULL;
}

static struct error *compact(Store *store, bool everything, uint64_t *chunks)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->compacting);
	bool hurried = atomic_exchange(&store->hurried, false);
	struct error *err =
		store->prepared ? compaction_run(store, everything, hurried, chunks) : NULL;

	store->compaction_failing = err != NULL;
	/* A dictionary is many small pieces, which the allocator would keep. */
	if (*chunks)
		malloc_trim(0);
	return err;
}

static bool batch_is_ready(const Store *store)
{
	return store->new_pack_bytes >= compaction_batch_bytes(store) ||
	       store->new_packs >= COMPACTION_BATCH_PACKS;
}

static void wait_for_work(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->mutex);
	int64_t deadline = g_get_monotonic_time() + round_interval_ns(store) / 1000;

	while (!store->stopping && !store->hurried && !batch_is_ready(store) &&
	       g_cond_wait_until(&store->wake, &store->mutex, deadline))
		;
	store->new_pack_bytes = store->new_packs = 0;
}

/* How a kind of work went the last time. */
struct outcome {
	bool failing;
	enum error_code code;
};

/* A full disk fails every round in the same way, which is worth one line. */
static void report_once(struct outcome *latest, const char *work, struct error *err)
{
	bool repeated = err && latest->failing && err->code == latest->code;

	*latest = (struct outcome){ err != NULL, err ? err->code : ERROR_FAILED };
	if (repeated)
		error_free(err);
	else
		log_as_warning(error_wrap(err, "%s", work));
}

static void *work(void *data)
{
	Store *store = data;
	int64_t swept_at = g_get_monotonic_time();
	struct outcome removing = { 0 }, deleting = { 0 }, sweeping = { 0 }, compacting = { 0 };

	while (!store->stopping) {
		uint64_t chunks = 0;

		report_once(&removing, "removing old data", remove_old(store, false));
		report_once(&deleting, "deleting objects", retired_delete(store));
		if (store->lease || g_get_monotonic_time() - swept_at > SWEEP_INTERVAL_NS / 1000) {
			report_once(&sweeping, "looking for strays", sweep(store, false));
			swept_at = g_get_monotonic_time();
		}
		report_once(&compacting, "compacting", compact(store, false, &chunks));
		wait_for_work(store);
	}
	return NULL;
}

/* An object store that is down now is checked when it is back. */
static struct error *join(Store *store)
{
	g_autoptr(Error) err = store->options.apart ? prepare(store) : NULL;

	if (err && err->code != ERROR_UNAVAILABLE)
		return g_steal_pointer(&err);
	if (!catalog_is_shared(store->catalog))
		return NULL;

	g_autofree char *path = g_build_filename(store->options.directory, "lease", NULL);
	return lease_take(store->catalog, path, &store->lease);
}

struct error *store_open(Catalog *catalog, Objects *objects, const struct store_options *options,
			 Store **out)
{
	g_autoptr(Store) store = g_new0(Store, 1);

	store->catalog = catalog;
	store->objects = objects;
	store->options = *options;
	store->options.directory = g_strdup(options->directory);
	store->options.retain_ns = options->retain_ns ?: DEFAULT_RETAIN_NS;
	store->options.memory = options->memory ?: DEFAULT_MEMORY;
	store->sample_room = options->max_disk;
	store->query_memory.size = (int64_t)(store->options.memory / 3 * 2);
	g_mutex_init(&store->mutex);
	g_mutex_init(&store->compacting);
	g_mutex_init(&store->room);
	g_mutex_init(&store->ledger.lock);
	g_cond_init(&store->ledger.compacted);
	g_cond_init(&store->wake);
	TRY(join(store));
	store->pins = pin_board_new(objects, store->lease);
	TRY(usage_measure(store, false));
	store->thread = g_thread_new("store", work, store);
	*out = g_steal_pointer(&store);
	return NULL;
}

void store_stop(Store *store)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->mutex);

	store->stopping = true;
	g_cond_signal(&store->wake);
}

void store_free(Store *store)
{
	if (!store)
		return;
	store_stop(store);
	g_clear_pointer(&store->thread, g_thread_join);
	g_clear_pointer(&store->pins, pin_board_free);
	g_clear_pointer(&store->unused_symbols.modules, g_ptr_array_unref);
	lease_free(store->lease);
	g_mutex_clear(&store->mutex);
	g_mutex_clear(&store->compacting);
	g_mutex_clear(&store->room);
	g_mutex_clear(&store->ledger.lock);
	g_cond_clear(&store->ledger.compacted);
	g_cond_clear(&store->wake);
	g_free((char *)store->options.directory);
	g_free(store);
}

void store_note_pack(Store *store, uint64_t size)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->mutex);

	store->new_pack_bytes += size;
	store->new_packs++;
	if (batch_is_ready(store))
		g_cond_signal(&store->wake);
}

bool store_is_apart(const Store *store)
{
	return store->options.apart;
}

PinBoard *store_pins(Store *store)
{
	return store->pins;
}

Budget *store_new_budget(Store *store)
{
	return budget_new(&store->query_memory);
}

struct error *route_compact(struct service *service, Request *request)
{
	Store *store = service->store;
	uint64_t chunks = 0;

	/* Removal comes first, as it may free the room that compaction needs. */
	g_autoptr(Error) err = remove_old(store, true);
	if (!store->prepared)
		return g_steal_pointer(&err);
	log_as_warning(g_steal_pointer(&err));
	TRY(compact(store, true, &chunks));
	if (store->stopping)
		return error_new(ERROR_UNAVAILABLE, "the collector is shutting down");
	log_as_warning(remove_old(store, true));
	if (store->lease)
		log_as_warning(lease_renew(store->lease) ?: retired_delete(store));
	log_as_warning(sweep(store, true));
	TRY(catalog_trim(store->catalog));
	request_reply_json(request, 200, json_pack("{so}", "compacted_chunks", json_count(chunks)));
	return NULL;
}
