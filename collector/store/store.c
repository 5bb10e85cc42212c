#include "collector/catalog/leases.h"
#include "collector/store/catalog_pairing.h"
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
	TRY(store->options.has_remote ? pairing_check(store->catalog, store->objects, true)
				      : orphans_sweep(store, true));
	store->prepared = true;
	return NULL;
}

struct error *store_prepare(Store *store)
{
	/* Retention holds space_lock for long, and must not hold up ingest. */
	if (store->prepared)
		return NULL;

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->space_lock);
	return prepare(store);
}

void store_compact_urgently(Store *store)
{
	store->urgent = true;
	compactor_hurry(store->compactor);
	periodic_wake(store->thread);
}

static int64_t round_interval_ns(const Store *store)
{
	return CLAMP(store->options.retain_ns / 8, 100 * NS_PER_MS, 10 * NS_PER_SECOND);
}

/* Of the collectors that share a catalog, only one runs the job in each interval. */
static struct error *take_periodic_job(Store *store, const char *job, int64_t interval_ns,
				       bool *taken)
{
	g_autoptr(Transaction) transaction = NULL;

	*taken = true;
	if (!store->lease)
		return NULL;
	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_start_periodic_job(transaction, job, catalog_now(store->catalog, NULL),
				       interval_ns, taken));
	return transaction_commit(transaction);
}

static struct error *remove_old(Store *store, bool on_request)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->space_lock);
	bool taken;

	TRY(prepare(store));
	TRY(take_periodic_job(store, "retention", on_request ? 0 : round_interval_ns(store),
			      &taken));
	if (taken)
		TRY(retention_expire(store));
	return taken || store->wanted_bytes ? space_enforce_limit(store)
					    : space_measure(store, false);
}

static struct error *sweep(Store *store, bool on_request)
{
	bool taken;

	if (!store->prepared)
		return NULL;
	TRY(take_periodic_job(store, "sweep", on_request ? 0 : SWEEP_INTERVAL_NS, &taken));
	return taken ? orphans_sweep(store, false) : NULL;
}

static bool batch_is_ready(const Store *store)
{
	return store->new_pack_bytes >= compaction_batch_bytes(store) ||
	       store->new_packs >= COMPACTION_BATCH_PACKS;
}

/* A full disk fails every round in the same way, which is worth one line. */
void store_report_once(struct job_result *latest, const char *work, struct error *err)
{
	bool repeated = err && latest->failing && err->code == latest->code;

	*latest = (struct job_result){ err != NULL, err ? err->code : ERROR_FAILED };
	if (repeated)
		error_free(err);
	else
		log_as_warning(error_wrap(err, "%s", work));
}

static int64_t run_round(void *data)
{
	Store *store = data;

	decode_cache_trim(store->query_memory.cache);
	store_report_once(&store->last.removing, "removing old data", remove_old(store, false));
	store_report_once(&store->last.deleting, "deleting objects", retired_delete(store));
	if (store->lease ||
	    g_get_monotonic_time() - store->last.swept_us > SWEEP_INTERVAL_NS / 1000) {
		store_report_once(&store->last.sweeping, "looking for strays", sweep(store, false));
		store->last.swept_us = g_get_monotonic_time();
	}
	store->urgent = false;
	compactor_start_round(store->compactor);
	return round_interval_ns(store) / 1000;
}

static int64_t run_sums_round(void *data)
{
	Store *store = data;

	store_report_once(&store->sums.last, "keeping sums", sums_run(store, false));
	return round_interval_ns(store) / 1000;
}

/* An object store that is down now is checked when it is back. */
static struct error *connect_to_remote(Store *store)
{
	g_autoptr(Error) err = store->options.has_remote ? prepare(store) : NULL;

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
	store->options.retain_sums_ns = MAX(options->retain_sums_ns, store->options.retain_ns);
	store->options.memory = options->memory ?: DEFAULT_MEMORY;
	store->sample_capacity = options->max_disk;
	store->query_memory.size = (int64_t)(store->options.memory / 3 * 2);
	store->query_memory.cache = decode_cache_new(&store->query_memory);
	store->queue = query_queue_new(&store->query_memory);
	g_mutex_init(&store->mutex);
	g_mutex_init(&store->space_lock);
	g_mutex_init(&store->sums.lock);
	store->sums.full = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_mutex_init(&store->scratch_lock);
	g_mutex_init(&store->ledger.lock);
	g_cond_init(&store->ledger.compacted);
	TRY(connect_to_remote(store));
	store->pins = pin_table_new(objects, store->lease);
	store->claims = claim_table_new(catalog, store->lease);
	TRY(space_measure(store, false));
	store->last.swept_us = g_get_monotonic_time();
	store->compactor = compactor_new(store);
	periodic_start(&(struct periodic_options){ "store", run_round, store }, &store->thread);
	periodic_start(&(struct periodic_options){ "sums", run_sums_round, store,
						   round_interval_ns(store) / 1000 },
		       &store->sums.thread);
	*out = g_steal_pointer(&store);
	return NULL;
}

void store_stop(Store *store)
{
	store->stopping = true;
	if (store->thread)
		periodic_stop(store->thread);
	if (store->compactor)
		compactor_stop(store->compactor);
	if (store->sums.thread)
		periodic_stop(store->sums.thread);
	sums_wait_for_job(store);
}

void store_free(Store *store)
{
	if (!store)
		return;
	store_stop(store);
	periodic_free(store->sums.thread);
	periodic_free(store->thread);
	compactor_free(store->compactor);
	g_hash_table_unref(store->sums.full);
	g_mutex_clear(&store->sums.lock);
	g_clear_pointer(&store->pins, pin_table_free);
	g_clear_pointer(&store->unused_symbols.modules, g_ptr_array_unref);
	claim_table_free(store->claims);
	query_queue_free(store->queue);
	decode_cache_free(store->query_memory.cache);
	lease_free(store->lease);
	g_mutex_clear(&store->mutex);
	g_mutex_clear(&store->space_lock);
	g_mutex_clear(&store->scratch_lock);
	g_mutex_clear(&store->ledger.lock);
	g_cond_clear(&store->ledger.compacted);
	g_free((char *)store->options.directory);
	g_free(store);
}

void store_pack_committed(Store *store, uint64_t size)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&store->mutex);

	store->new_pack_bytes += size;
	store->new_packs++;
	if (!batch_is_ready(store))
		return;
	store->new_pack_bytes = store->new_packs = 0;
	compactor_wake(store->compactor);
}

bool store_has_remote(const Store *store)
{
	return store->options.has_remote;
}

Objects *store_objects(Store *store)
{
	return store->objects;
}

const struct store_options *store_options_of(const Store *store)
{
	return &store->options;
}

PinTable *store_pins(Store *store)
{
	return store->pins;
}

QueryQueue *store_query_queue(Store *store)
{
	return store->queue;
}

struct memory_pool *store_query_memory(Store *store)
{
	return &store->query_memory;
}

struct error *store_compact(Store *store, uint64_t *chunks)
{
	*chunks = 0;

	/* Removal comes first, as it may free the room that compaction needs. */
	g_autoptr(Error) err = remove_old(store, true);
	if (!store->prepared)
		return g_steal_pointer(&err);
	log_as_warning(g_steal_pointer(&err));
	TRY(compactor_run_all(store->compactor, chunks));
	if (store->stopping)
		return error_new(ERROR_UNAVAILABLE, "the collector is shutting down");
	log_as_warning(error_wrap(sums_run(store, true), "keeping sums"));
	log_as_warning(remove_old(store, true));
	if (store->lease)
		log_as_warning(lease_renew(store->lease) ?: retired_delete(store));
	log_as_warning(sweep(store, true));
	return catalog_vacuum(store->catalog);
}

struct error *store_compact_again(Store *store, uint64_t *chunks)
{
	uint64_t more = 0;

	TRY(compactor_run_all(store->compactor, &more));
	*chunks += more;
	if (store->lease)
		log_as_warning(lease_renew(store->lease) ?: retired_delete(store));
	return NULL;
}
