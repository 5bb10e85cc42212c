/*
 * Chooses what to compact: packs in batches, and segments in tiers of similar size.
 */
#include "collector/store/store_private.h"
#include "shared/units.h"

#define PACK_WAIT_NS (30 * NS_PER_SECOND)

enum {
	BATCH_BYTES_MAX = 32 << 20,
	SEGMENT_BYTES_MAX = 1 << 30,
	SMALL_SEGMENT_BYTES = 4 << 20,
	MERGE_CANDIDATES = 512,
	MERGE_SOURCES_MAX = 64,
	/* A merge must grow its largest source this many times, so a sample is rewritten seldom. */
	TIER_RATIO = 6,
	/* Retention removes whole objects, so none may be a large part of the time or the space. */
	RETENTION_PARTS = 16,
	OTHERS_POLL_US = 100000,
};

/* What one call of compaction_run() aims for. */
struct goal {
	bool everything;  /* also merges that gain little */
	bool all_packs;   /* however few and young */
	int64_t until_ns; /* packs that come later wait for the next run, so this one ends */
};

static uint64_t limit_for_retention(const Store *store, uint64_t bytes)
{
	return store->options.max_disk ? MIN(bytes, store->sample_capacity / RETENTION_PARTS)
				       : bytes;
}

uint64_t compaction_batch_bytes(const Store *store)
{
	return MAX(1, limit_for_retention(store, MIN(BATCH_BYTES_MAX, store->options.memory / 10)));
}

static bool arrived_together(const Store *store, const struct stored_object *first,
			     const struct stored_object *last)
{
	return last->last_arrival - first->first_arrival <=
	       store->options.retain_ns / RETENTION_PARTS;
}

/* Leaves the oldest batch in packs, or nothing if it is small and young enough to wait. */
static void choose_packs(Store *store, GArray *packs, bool all)
{
	uint64_t bytes = 0;
	unsigned count = 0;

	while (count < packs->len && bytes < compaction_batch_bytes(store) &&
	       (count == 0 || arrived_together(store, stored_object_at(packs, 0),
					       stored_object_at(packs, count))))
		bytes += stored_object_at(packs, count++)->size;

	bool due = all || count < packs->len || count == COMPACTION_BATCH_PACKS ||
		   bytes >= compaction_batch_bytes(store) ||
		   (count &&
		    catalog_now(store->catalog, NULL) - stored_object_at(packs, 0)->first_arrival >=
			    PACK_WAIT_NS);
	g_array_set_size(packs, due ? count : 0);
}

/* How many segments from first on are worth merging; 0 for none. */
static unsigned merge_length(const Store *store, const GArray *segments, unsigned first,
			     uint64_t bytes_max, bool everything)
{
	uint64_t bytes = 0;
	uint64_t largest = 0;
	unsigned best = 0;

	for (unsigned count = 1; count <= MIN(segments->len - first, MERGE_SOURCES_MAX); count++) {
		const struct stored_object *last = stored_object_at(segments, first + count - 1);

		bytes += last->size;
		largest = MAX(largest, last->size);
		if (bytes > bytes_max ||
		    !arrived_together(store, stored_object_at(segments, first), last))
			break;

		bool gains_something =
			bytes <= SMALL_SEGMENT_BYTES || bytes >= largest + largest / 4;
		if (count > 1 &&
		    (everything ? gains_something
				: bytes >= largest * TIER_RATIO || count == MERGE_SOURCES_MAX))
			best = count;
	}
	return best;
}

static void choose_segments(Store *store, GArray *segments, bool everything)
{
	/* While ingest waits, no merge may take longer than a batch of packs. */
	uint64_t bytes_max = store->urgent ? compaction_batch_bytes(store)
					   : limit_for_retention(store, SEGMENT_BYTES_MAX);

	bytes_max = MIN(bytes_max, space_for_merge(store));
	for (unsigned first = 0; first < segments->len; first++) {
		unsigned count = merge_length(store, segments, first, bytes_max, everything);
		if (count) {
			g_array_set_size(segments, first + count);
			g_array_remove_range(segments, 0, first);
			return;
		}
	}
	g_array_set_size(segments, 0);
}

static struct error *choose(Store *store, struct goal goal, GArray *sources, Claim **claim,
			    bool *others_busy)
{
	g_auto(ClaimTurn) turn = { 0 };

	TRY(claim_turn_begin(store->claims, &turn));
	TRY(catalog_list_oldest_packs(turn.transaction, goal.until_ns, COMPACTION_BATCH_PACKS,
				      sources));
	claim_turn_skip_claimed(&turn, sources);
	choose_packs(store, sources, goal.all_packs);
	if (sources->len == 0) {
		TRY(catalog_list_newest_segments(turn.transaction, MERGE_CANDIDATES, sources));
		claim_turn_skip_claimed(&turn, sources);
		choose_segments(store, sources, goal.everything);
	}
	if (sources->len == 0 && goal.everything)
		TRY(claim_turn_find_busy(&turn, goal.until_ns, others_busy));
	return claim_turn_commit(&turn, sources, claim);
}

static struct error *newest_pack_arrival(Store *store, int64_t *arrival)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(store->catalog, TRANSACTION_READ, &transaction));
	return catalog_get_newest_pack_arrival(transaction, arrival);
}

static struct error *compact_once(Store *store, struct goal goal, uint64_t *chunks, bool *done)
{
	g_autoptr(GArray) sources = stored_objects_new();
	g_autoptr(Claim) claim = NULL;
	bool others_busy = false;

	TRY(choose(store, goal, sources, &claim, &others_busy));
	*done = sources->len == 0 && !(goal.everything && others_busy);
	if (sources->len == 0) {
		if (!*done)
			g_usleep(OTHERS_POLL_US);
		return NULL;
	}

	/* On a conflict, a source has been removed or a merge has yielded: choose again. */
	g_autoptr(Error) err = compaction_job_run(store, sources, chunks);
	return err && err->code != ERROR_CONFLICT ? g_steal_pointer(&err)
						  : space_after_compaction(store);
}

struct error *compaction_run(Store *store, bool everything, bool urgent, uint64_t *chunks)
{
	struct goal goal = { everything, everything || urgent, INT64_MIN };
	struct error *err = newest_pack_arrival(store, &goal.until_ns);

	for (bool done = false; !err && !done && !store->stopping;) {
		int64_t epoch = store->lease ? lease_begin_reading(store->lease) : 0;

		err = compact_once(store, goal, chunks, &done);
		if (store->lease)
			lease_end_reading(store->lease, epoch);
		/* A busy collector may stay in this loop for long, so it deletes as it goes. */
		if (!err && !done)
			error_free(retired_delete(store));
	}
	return err;
}
