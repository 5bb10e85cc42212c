/* What the parts of the store share. */
#pragma once

#include "collector/store/inventory.h"
#include "collector/store/store.h"

/* Symbol files that go once the queries have ended which still read their samples. */
struct unused_symbols {
	GPtrArray *modules; /* NULL if none are waiting */
	int64_t before_ns, mark;
};

struct store {
	Catalog *catalog;
	Objects *objects;
	struct store_options options; /* with the defaults filled in */
	Lease *lease;                 /* NULL unless the catalog is shared */
	PinBoard *pins;
	struct memory_pool query_memory;

	GThread *thread;
	GMutex mutex;
	GCond wake;
	atomic_bool stopping;
	uint64_t new_pack_bytes, new_packs; /* since the thread last woke; under mutex */

	GMutex compacting; /* taken before room */

	GMutex room;                     /* held to remove data, and guards the rest */
	uint64_t used_bytes;             /* as last measured, and all that was reserved since */
	_Atomic uint64_t reserved_bytes; /* for writes under way; it falls without room */
	_Atomic uint64_t sample_room;    /* what all else leaves of max_disk, as last measured */
	atomic_bool prepared;            /* objects may be written */
	struct unused_symbols unused_symbols;
};

/* compaction.c. Without everything, only what is worth its cost by now. */
struct error *compaction_run(Store *store, bool everything, uint64_t *chunks);
uint64_t compaction_batch_bytes(const Store *store);

enum {
	COMPACTION_BATCH_PACKS = 1024
};

/*
 * rewrite.c. Replaces packs, or segments, by one segment. It may leave the last of them as
 * they are, or mark an object as damaged or full instead; so each call makes some progress.
 */
struct error *rewrite_objects(Store *store, GArray *sources, uint64_t *chunks);

/* retention.c. The caller holds room. */
struct error *retention_expire(Store *store);
struct error *retention_make_room(Store *store, uint64_t size);
struct error *retention_limit_objects(Store *store);

/*
 * symbol_retention.c. The caller holds room. Removes those not offered since before_ns: at once, or
 * in a later call if a query may still need them.
 */
struct error *symbol_files_remove_unused(Store *store, int64_t before_ns);

/* Of those that could be removed if no sample were left. */
struct error *symbol_files_removable_bytes(Store *store, Transaction *transaction, int64_t *bytes);

/* retired.c. Commits and frees a transaction that took these objects out of the catalog. */
struct error *retired_commit(Store *store, Transaction **transaction, const GArray *objects);

/* A mark stands for all objects that have left the catalog so far. They are in use while read. */
struct error *retired_mark(Store *store, Transaction *transaction, int64_t *mark);
struct error *retired_in_use(Store *store, int64_t mark, int64_t *in_use);

/* In a shared catalog, deletes those that no collector reads any more. */
struct error *retired_delete(Store *store);

/* sharing.c. Whether it falls to this collector, because none has started it within interval_ns. */
struct error *sharing_take_chore(Store *store, const char *chore, int64_t interval_ns, bool *taken);

/*
 * One collector at a time chooses objects to compact, among those that UNCLAIMED leaves. They are
 * its own until its next choice, sharing_drop_claims() or its death. *others_busy tells whether
 * another collector is at work on data that arrived up to until_ns.
 */
struct error *sharing_begin_choice(Store *store, Transaction **transaction);
struct error *sharing_end_choice(Store *store, Transaction *transaction, const GArray *chosen,
				 int64_t until_ns, bool *others_busy);
struct error *sharing_drop_claims(Store *store);

#define UNCLAIMED " AND NOT EXISTS (SELECT 1 FROM claims WHERE object = objects.id) "

/* leftovers.c */
struct error *leftovers_sweep(Store *store, bool nobody_writes);
struct error *directory_measure(const char *path, uint64_t *bytes);
