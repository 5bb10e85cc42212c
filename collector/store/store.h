/*
 * The store manages what lies in the object store: it reserves disk space for writers, and runs
 * compaction, retention and the sweep for orphans on threads of its own. Thread-safe.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/store/budget.h"
#include "collector/store/pins.h"
#include "collector/store/sums_maker.h"

/* Zero means the default. */
struct store_options {
	const char *directory; /* the data directory */
	/* --catalog or --objects is given. max_disk then counts objects, and not the directory. */
	bool has_remote;
	int64_t retain_ns, retain_sums_ns;
	struct sums_maker
		sums_maker; /* not called after store_stop(). Without one, no sums are kept. */
	uint64_t max_disk;
	uint64_t memory; /* for queries and compaction together */
};

typedef struct store Store;

/* Starts the threads that compact and remove. */
struct error *store_open(Catalog *catalog, Objects *objects, const struct store_options *options,
			 Store **store);

/* Interrupts compaction, which a request may be waiting for. */
void store_stop(Store *store);

void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)

enum space_use {
	SPACE_PACK,
	SPACE_SEGMENT,
	SPACE_SYMBOLS,
	SPACE_USES,
};

/* Disk space for one object, from its first temporary byte to its commit. Set store and use. */
typedef struct reservation {
	Store *store;
	enum space_use use;
	uint64_t replaced_bytes; /* of the packs that a segment is made from */
	int64_t charged;
} Reservation;

void reservation_clear(Reservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reservation, reservation_clear)

enum {
	/* An agent takes 10 s of silence for a failure. */
	SPACE_WAIT_US = 4 * G_USEC_PER_SEC
};

/*
 * Reserves size bytes in all. Call it before they are written, outside any transaction. It
 * sums or removes the oldest data if max_disk needs that, and waits for compaction until
 * deadline_us on the monotonic clock. ERROR_NO_SPACE if no room is in sight.
 */
struct error *reservation_grow(Reservation *reservation, uint64_t size, int64_t deadline_us);

/* The same without waiting. The store's thread makes room for another try. */
struct error *reservation_try_grow(Reservation *reservation, uint64_t size);

/* Whether a reservation failed only because the space has not been freed yet. */
bool store_is_catching_up(const struct error *err);

/* About how much more may be written before anything has to wait. */
uint64_t store_spare_bytes(Store *store);

/* What the file system has free beyond the collector's reserve. It may be negative. */
int64_t store_disk_spare_bytes(Store *store);

/* As in store_options. */
bool store_has_remote(const Store *store);

/* Call it after a pack is committed. It starts compaction once a batch is ready. */
void store_pack_committed(Store *store, uint64_t size);

/* With the defaults filled in. */
const struct store_options *store_options_of(const Store *store);

Objects *store_objects(Store *store);

/*
 * While a background job has a claim on objects, other jobs leave them alone. Retention does not.
 */
typedef struct claim Claim;

/*
 * Claims all of these struct stored_object, or none: *claim is NULL if another job of this or of
 * another collector has one of them. Call this and claim_free() outside any transaction.
 */
struct error *store_claim(Store *store, const GArray *objects, Claim **claim);
void claim_free(Claim *claim);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Claim, claim_free)

/*
 * Commits and frees a transaction that took these objects out of the catalog. Their files are
 * deleted once nobody reads them.
 */
struct error *store_commit_retiring(Store *store, Transaction **transaction, const GArray *objects);

/* For queries. */
PinTable *store_pins(Store *store);
QueryQueue *store_query_queue(Store *store);
struct memory_pool *store_query_memory(Store *store);

/*
 * damaged has the names of objects that a reader could not read. ERROR_UNAVAILABLE if one may
 * instead have been deleted, which happens only after this collector's lease has run out.
 */
struct error *store_confirm_damage(Store *store, GHashTable *damaged);

/* Checks every pack and segment, and prints each damaged one. ERROR_DAMAGED if there is any. */
struct error *store_verify(Catalog *catalog, Objects *objects);

/* Runs retention, all compaction and a sweep now. *chunks counts those that left packs. */
struct error *store_compact(Store *store, uint64_t *chunks);

/* After rolling up, more segments agree in that and can be merged. It adds to *chunks. */
struct error *store_compact_again(Store *store, uint64_t *chunks);
