/* Declares the store's state, and the functions by which this folder's files call each other. */
#pragma once

#include "collector/catalog/retention.h"
#include "collector/store/claims.h"
#include "collector/store/compaction.h"
#include "collector/store/compactor.h"
#include "collector/store/store.h"
#include "collector/store/sums.h"
#include "shared/periodic.h"

/* Symbol files to remove once no query reads the objects that were retired up to epoch. */
struct unused_symbols {
	GPtrArray *modules; /* NULL if none are waiting */
	int64_t before_ns, epoch;
};

/* Bytes, as --max-disk counts them. Without that flag, only packs are measured. */
struct usage {
	int64_t packs;     /* that wait for compaction */
	int64_t settled;   /* what compaction will not shrink: all other objects and files */
	int64_t removable; /* the part of that which retention could remove */
	int64_t sums_room; /* the part of both which is only kept free, to write sums in */
};

/* The measured usage, and the reservations since. Its lock is taken after space_lock. */
struct ledger {
	GMutex lock;
	GCond compacted;
	struct usage usage;
	int64_t measured_us;
	int64_t orphans;          /* objects that the catalog does not list, as last seen */
	int64_t held[SPACE_USES]; /* by reservations */
	int64_t unmeasured;       /* by those that have ended since the measurement */
	int64_t scratch;          /* by the scratch files of queries */
	uint64_t charges;         /* grows whenever a reservation does */
};

/* The last result of a background job. */
struct job_result {
	bool failing;
	enum error_code code;
};

struct store {
	Catalog *catalog;
	Objects *objects;
	struct store_options options; /* with the defaults filled in */
	Lease *lease;                 /* NULL unless the catalog is shared */
	PinTable *pins;
	ClaimTable *claims;
	struct memory_pool query_memory;
	QueryQueue *queue;

	Compactor *compactor;
	Periodic *thread;
	atomic_bool stopping;
	struct {
		struct job_result removing, deleting, sweeping;
		int64_t swept_us;
	} last; /* only the thread uses this */

	GMutex mutex;
	uint64_t new_pack_bytes, new_packs; /* since the last full batch; under mutex */

	int64_t pods_expire_us; /* when retention next looks at pods; under space_lock */

	atomic_bool urgent; /* a write has waited for room since the last round */
	atomic_bool compaction_failing;

	struct {
		Periodic *thread;
		struct job_result last; /* only the thread uses this */
		GMutex lock;       /* held by a job, and guards the rest; taken after space_lock */
		unsigned failures; /* in a row, to sum the oldest samples */
		GHashTable *full; /* the names of those whose dictionaries are too large to merge */
	} sums;

	GMutex scratch_lock;
	GList *scratch_files;

	struct ledger ledger;
	_Atomic uint64_t sample_capacity; /* the part of max_disk that is left for samples */
	_Atomic uint64_t wanted_bytes;    /* by an upload that was told to retry */

	GMutex space_lock;    /* held to measure and to remove data, and guards the rest */
	atomic_bool prepared; /* store_prepare() has succeeded */
	struct unused_symbols unused_symbols;
};

/* store.c. Checks the pairing, or sweeps after a crash. No object is written before it succeeds. */
struct error *store_prepare(Store *store);

/* Logs err, unless the work failed in the same way the last time. Takes err. */
void store_report_once(struct job_result *latest, const char *work, struct error *err);

/* Starts compaction at once, and interrupts a long merge. */
void store_compact_urgently(Store *store);

/* space.c. The caller holds space_lock. Counting orphans takes a look at every object's file. */
struct error *space_measure(Store *store, bool with_orphans);

/* The caller holds space_lock. Removes what exceeds max_disk, or what an upload waits for. */
struct error *space_enforce_limit(Store *store);

/* Measures after a compaction job, and wakes the writers that wait for space. */
struct error *space_after_compaction(Store *store);

/* The largest total size of a merge's sources, since a merge never frees space for itself. */
uint64_t space_for_merge(Store *store);

/* The bytes that retention would have to free for the next write. */
uint64_t space_excess(Store *store);

/* About how large a sums segment can be written now. */
uint64_t space_for_sums(Store *store);

/*
 * As reservation_try_grow(), with the room that is kept for sums. It fails with ERROR_NO_SPACE only
 * if no compaction or end of a download would help.
 */
struct error *reservation_grow_for_sums(Reservation *reservation, uint64_t size);

/* Scratch files get at most half of the space that would be spare without them. */
bool space_reserve_scratch(Store *store, int64_t bytes);
void space_release_scratch(Store *store, int64_t bytes);

/* scratch.c. Gives the space of all scratch files back. */
void scratch_files_empty(Store *store);

/* Adds the sources of a segment, whose files outlive their rows for a moment. */
void reservation_cover_sources(Reservation *reservation, uint64_t bytes);

/* retention.c. Removes what is too old. For this and the next two, the caller holds space_lock. */
struct error *retention_expire(Store *store);

/* One step towards freeing so many bytes. *progress is false if another would be no use now. */
struct error *retention_make_room(Store *store, uint64_t bytes, bool *progress);

/* Removes what the step has made needless, or has found in its way. */
struct error *retention_follow_sums(Store *store, const struct sums_step *step, bool *progress);

/* The size of the symbol files that could be removed if no sample were left. */
struct error *retention_removable_symbol_bytes(Store *store, Transaction *transaction,
					       int64_t *bytes);

/* expired_ranges.c. Both record the times of what the transaction goes on to remove. */
struct error *expired_ranges_add_objects(Store *store, Transaction *transaction,
					 const GArray *objects, enum expired_kind kind);
struct error *expired_ranges_add_tombstones(Store *store, Transaction *transaction,
					    int64_t before_ns);

/* If streams have been deleted from sums segments among these, drops the ranges that they left. */
struct error *expired_ranges_drop_deleted_sums(Transaction *transaction, const GArray *objects);

/* Shortens the ranges of sums, after the transaction has removed sums of the times in gone. */
struct error *expired_ranges_trim_sums(Transaction *transaction, GArray *gone);

/*
 * retired_objects.c. An epoch stands for all objects retired so far. It is in use while anybody
 * reads one of them.
 */
struct error *retired_get_epoch(Store *store, Transaction *transaction, int64_t *epoch);
struct error *retired_in_use(Store *store, int64_t epoch, bool *in_use);

/* In a shared catalog, deletes the retired objects that no collector reads any more. */
struct error *retired_delete(Store *store);

/* orphans.c. If nobody writes, orphans go at once; otherwise after a time of grace. */
struct error *orphans_sweep(Store *store, bool nobody_writes);
