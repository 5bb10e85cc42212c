/* What the parts of the store share. */
#pragma once

#include "collector/store/inventory.h"
#include "collector/store/store.h"

/* Symbol files that go once the queries have ended which still read their samples. */
struct unused_symbols {
	GPtrArray *modules; /* NULL if none are waiting */
	int64_t before_ns, mark;
};

/* Bytes, as --max-disk counts them. Without it, only packs are measured. */
struct usage {
	int64_t packs;     /* that wait for compaction */
	int64_t settled;   /* all else that the catalog lists, and all other files */
	int64_t removable; /* the part of that which retention could remove */
};

/* Its lock is held only briefly, and taken after the store's room. */
struct ledger {
	GMutex lock;
	GCond compacted;
	struct usage usage;
	int64_t measured_us;
	int64_t orphans;         /* objects that the catalog does not list, as last seen */
	int64_t held[ROOM_USES]; /* by reservations */
	int64_t unmeasured;      /* by those that have ended since the measurement */
	uint64_t charges;        /* grows whenever a reservation does */
};

/* Of a row of objects: compaction will not shrink it. */
#define IS_SETTLED "(level > 0 OR damaged <> 0)"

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

	atomic_bool hurried; /* a write has waited for room since compaction last started */
	atomic_bool compaction_failing;

	struct ledger ledger;
	_Atomic uint64_t sample_room;  /* what all else leaves of max_disk, as last measured */
	_Atomic uint64_t wanted_bytes; /* by an upload that was told to come back */

	GMutex room;          /* held to measure and to remove data, and guards the rest */
	atomic_bool prepared; /* objects may be written */
	struct unused_symbols unused_symbols;
};

/* store.c. Nothing is written before this has succeeded. */
struct error *store_prepare(Store *store);

/* Starts compaction at once, and breaks off a long merge. */
void store_hurry(Store *store);

/* usage.c. The caller holds room. Counting orphans takes a look at every object's file. */
struct error *usage_measure(Store *store, bool with_orphans);

/* room.c. The caller holds room. Removes what passes max_disk, or what an upload waits for. */
struct error *room_enforce(Store *store);

/* After a rewrite. It wakes those who wait for room. */
struct error *room_note_compaction(Store *store);

/* The most that the sources of a merge may take, as a merge never makes room for itself. */
uint64_t room_for_merge(Store *store);

/* Counts the sources of a segment, whose files outlive their rows for a moment. */
void reservation_cover_sources(Reservation *reservation, uint64_t bytes);

/* compaction.c. Without everything, only what is worth its cost by now; hurried, all packs. */
struct error *compaction_run(Store *store, bool everything, bool hurried, uint64_t *chunks);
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

/* Removes so many bytes of the oldest segments. *removed is false once none is left. */
struct error *retention_remove_oldest(Store *store, uint64_t bytes, bool *removed);

/* expired_ranges.c. Both note the times of what the transaction goes on to remove. */
struct error *expired_ranges_add_objects(Store *store, Transaction *transaction,
					 const GArray *objects);
struct error *expired_ranges_add_tombstones(Store *store, Transaction *transaction,
					    int64_t before_ns);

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
