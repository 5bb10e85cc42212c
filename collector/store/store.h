/* The samples of a collector: what may be read now, compaction and retention. Thread-safe. */
#pragma once

#include "collector/http/request.h"
#include "collector/store/budget.h"
#include "collector/store/catalog.h"
#include "collector/store/pins.h"

/* Zero means the default. */
struct store_options {
	const char *directory; /* the data directory, all of which max_disk counts, unless: */
	bool apart;            /* catalog or objects are elsewhere; max_disk then counts objects */
	int64_t retain_ns;
	uint64_t max_disk;
	uint64_t memory; /* for queries and compaction together */
};

typedef struct store Store;

/* Starts the thread that compacts and removes. */
struct error *store_open(Catalog *catalog, Objects *objects, const struct store_options *options,
			 Store **store);

/* Breaks off compaction, which a request may be waiting for. */
void store_stop(Store *store);

void store_free(Store *store);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Store, store_free)

/* Room that counts as taken while its object is being written. */
typedef struct reservation {
	Store *store;
	uint64_t size;
} Reservation;

void reservation_clear(Reservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reservation, reservation_clear)

/*
 * Before an object of size bytes is written, and outside any transaction: removes the oldest data
 * if max_disk needs it. ERROR_NO_SPACE if that leaves no room.
 */
struct error *store_reserve(Store *store, uint64_t size, Reservation *reservation);

/* As in store_options. */
bool store_is_apart(const Store *store);

/* After a pack is committed. */
void store_note_pack(Store *store, uint64_t size);

/* For readers. */
PinBoard *store_pins(Store *store);
Budget *store_new_budget(Store *store);

/*
 * damaged has the names of objects that a reader could not read. ERROR_UNAVAILABLE if one may
 * instead have been deleted, which happens only after this collector's lease has run out.
 */
struct error *store_confirm_damage(Store *store, GHashTable *damaged);

/* Checks every pack and segment, and prints each damaged one. ERROR_DAMAGED if there is any. */
struct error *store_verify(Catalog *catalog, Objects *objects);

/* POST compact */
route_handler route_compact;
