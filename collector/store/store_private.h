/* What the parts of the store share. */
#pragma once

#include "collector/store/inventory.h"
#include "collector/store/store.h"

struct store {
	Catalog *catalog;
	Objects *objects;
	struct store_options options; /* with the defaults filled in */
	Pins *pins;
	struct memory_pool query_memory;

	GThread *thread;
	GMutex mutex;
	GCond wake;
	atomic_bool stopping;
	uint64_t new_pack_bytes, new_packs; /* since the thread last woke; under mutex */

	GMutex compacting; /* taken before room */

	GMutex room;         /* held to remove data, and guards the rest */
	uint64_t used_bytes; /* as last measured, and all that was reserved since */
	atomic_bool swept;
	GHashTable *strays; /* names that the last sweep found in no catalog row */
};

/* compaction.c. Without everything, only what is worth its cost by now. */
struct error *compaction_run(Store *store, bool everything, uint64_t *chunks);
uint64_t compaction_batch_bytes(const Store *store);

enum {
	COMPACTION_BATCH_PACKS = 1024
};

/*
 * rewrite.c. Replaces packs, or segments, by one segment. It may leave the last of the segments
 * as they are, or mark an object as damaged or full instead; so each call makes some progress.
 */
struct error *rewrite_objects(Store *store, GArray *sources, uint64_t *chunks);

/* retention.c. The caller holds room. */
struct error *retention_expire(Store *store);
struct error *retention_make_room(Store *store, uint64_t size);

/* symbol_retention.c. The caller holds room. Removes those not offered since before_ns. */
struct error *symbol_files_remove_unused(Store *store, int64_t before_ns);

/* leftovers.c. The caller holds room. */
struct error *leftovers_sweep(Store *store);
struct error *directory_measure(const char *path, uint64_t *bytes);
