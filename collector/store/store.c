#include <malloc.h>

#include "collector/store/store_private.h"
#include "shared/log.h"
#include "shared/units.h"

#define DEFAULT_RETAIN_NS (NS_PER_SECOND * 30 * 24 * 3600)
#define SWEEP_INTERVAL_US (G_TIME_SPAN_MINUTE * 10)

enum {
	DEFAULT_MEMORY = 320 << 20
};

/* Nothing is written before this has run, so whatever it finds was left by a crash. */
static struct error *sweep_first(Store *store)
{
	if (store->swept)
		return NULL;
	TRY(leftovers_sweep(store));
	store->swept = true;
	store->used_bytes = store->options.max_disk; /* not measured yet */
	return NULL;
}

struct error *store_reserve(Store *store, uint64_t size)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->room);

	TRY(sweep_first(store));
	return retention_make_room(store, size);
}

static struct error *tidy(Store *store, bool sweep)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->room);

	TRY(sweep ? leftovers_sweep(store) : sweep_first(store));
	TRY(retention_expire(store));
	store->used_bytes = store->options.max_disk;
	return retention_make_room(store, 0);
}

static struct error *compact(Store *store, bool everything, uint64_t *chunks)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->compacting);
	struct error *err = compaction_run(store, everything, chunks);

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
	int64_t interval_ns =
		CLAMP(store->options.retain_ns / 8, 100 * NS_PER_MS, 10 * NS_PER_SECOND);
	int64_t deadline = g_get_monotonic_time() + interval_ns / 1000;

	while (!store->stopping && !batch_is_ready(store) &&
	       g_cond_wait_until(&store->wake, &store->mutex, deadline))
		;
	store->new_pack_bytes = store->new_packs = 0;
}

/* A full disk fails every round in the same way, which is worth one line. */
static void report_once(struct error *err, enum error_code *latest, bool *failing)
{
	bool repeated = err && *failing && err->code == *latest;

	*failing = err != NULL;
	*latest = err ? err->code : ERROR_FAILED;
	if (repeated)
		error_free(err);
	else
		log_as_warning(err);
}

static void *work(void *data)
{
	Store *store = data;
	int64_t swept_at = g_get_monotonic_time();
	enum error_code latest[2] = { ERROR_FAILED, ERROR_FAILED };
	bool failing[2] = { false, false };

	while (!store->stopping) {
		bool sweep = store->swept && g_get_monotonic_time() - swept_at > SWEEP_INTERVAL_US;
		uint64_t chunks = 0;

		report_once(error_wrap(tidy(store, sweep), "removing old data"), &latest[0],
			    &failing[0]);
		if (sweep)
			swept_at = g_get_monotonic_time();
		report_once(error_wrap(compact(store, false, &chunks), "compacting"), &latest[1],
			    &failing[1]);
		wait_for_work(store);
	}
	return NULL;
}

struct error *store_open(Catalog *catalog, Objects *objects, const struct store_options *options,
			 Store **out)
{
	Store *store = g_new0(Store, 1);

	store->catalog = catalog;
	store->objects = objects;
	store->options = *options;
	store->options.directory = g_strdup(options->directory);
	store->options.retain_ns = options->retain_ns ?: DEFAULT_RETAIN_NS;
	store->options.memory = options->memory ?: DEFAULT_MEMORY;
	store->query_memory.size = (int64_t)(store->options.memory / 3 * 2);
	store->pins = pins_new(objects);
	store->strays = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_mutex_init(&store->mutex);
	g_mutex_init(&store->compacting);
	g_mutex_init(&store->room);
	g_cond_init(&store->wake);
	store->thread = g_thread_new("store", work, store);
	*out = store;
	return NULL;
}

void store_free(Store *store)
{
	if (!store)
		return;
	g_mutex_lock(&store->mutex);
	store->stopping = true;
	g_cond_signal(&store->wake);
	g_mutex_unlock(&store->mutex);
	g_thread_join(store->thread);

	pins_free(store->pins);
	g_hash_table_unref(store->strays);
	g_mutex_clear(&store->mutex);
	g_mutex_clear(&store->compacting);
	g_mutex_clear(&store->room);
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

Pins *store_pins(Store *store)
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
	log_as_warning(tidy(store, false));
	TRY(compact(store, true, &chunks));
	log_as_warning(tidy(store, false));
	TRY(catalog_trim(store->catalog));
	request_reply_json(request, 200, json_pack("{so}", "compacted_chunks", json_count(chunks)));
	return NULL;
}
