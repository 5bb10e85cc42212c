#include "collector/store/compaction.h"

#include "collector/store/shards.h"
#include "collector/store/store_private.h"
#include "shared/units.h"

#define PACK_WAIT_NS (30 * NS_PER_SECOND)

enum {
	BATCH_BYTES_MAX = 16 << 20,
	SMALL_SEGMENT_BYTES = 4 << 20,
	MERGE_CANDIDATES = 512,
	MERGE_SOURCES_MAX = 64,
	/* In place of TIER_RATIO for the last merge, which SEGMENT_BYTES_MAX cuts short. */
	LAST_TIER_RATIO = 3,
	/* Retention removes whole objects, so none may be a large part of the time or the space. */
	RETENTION_PARTS = 16,
};

/* The shards of one time go together, so they share the part. */
static uint64_t bytes_for_retention(const Store *store, uint32_t shard)
{
	if (!store->options.max_disk)
		return UINT64_MAX;
	return store->sample_capacity / RETENTION_PARTS >> shard_depth(shard) * SHARD_BITS;
}

static int64_t time_for_retention(const Store *store)
{
	return store->options.retain_ns / RETENTION_PARTS;
}

uint64_t compaction_batch_bytes(const Store *store)
{
	return CLAMP(MIN(bytes_for_retention(store, ROOT_SHARD), store->options.memory / 20), 1,
		     BATCH_BYTES_MAX);
}

double compaction_growth_allowed(const Store *store, const GArray *segments)
{
	const struct stored_object *first = stored_object_at(segments, 0);
	int64_t span_ns = 1;
	uint64_t bytes = 1;

	for (unsigned i = 0; i < segments->len; i++) {
		const struct stored_object *segment = stored_object_at(segments, i);

		span_ns = MAX(span_ns, segment->last_arrival - first->first_arrival);
		bytes += segment->size;
	}
	return MIN((double)time_for_retention(store) / (double)span_ns,
		   (double)bytes_for_retention(store, first->shard) / (double)bytes);
}

static bool arrived_together(const Store *store, const struct stored_object *first,
			     const struct stored_object *last)
{
	return last->last_arrival - first->first_arrival <= time_for_retention(store);
}

struct error *compaction_choose_packs(Store *store, const ClaimTurn *turn, int64_t due_ns,
				      int64_t until_ns, GArray *packs)
{
	uint64_t batch_bytes = compaction_batch_bytes(store);
	uint64_t bytes = 0;
	unsigned count = 0;
	bool due = false;

	TRY(catalog_list_oldest_packs(turn->transaction, until_ns,
				      COMPACTION_BATCH_PACKS + claim_turn_count(turn), packs));
	claim_turn_skip_claimed(turn, packs);
	due_ns = MAX(due_ns, catalog_now(store->catalog, NULL) - PACK_WAIT_NS);
	for (; count < MIN(packs->len, COMPACTION_BATCH_PACKS) && bytes < batch_bytes; count++) {
		const struct stored_object *pack = stored_object_at(packs, count);

		if (count && !arrived_together(store, stored_object_at(packs, 0), pack))
			break;
		bytes += pack->size;
		due |= pack->first_arrival <= due_ns || pack->has_dead_data;
	}
	due |= count < packs->len || count == COMPACTION_BATCH_PACKS || bytes >= batch_bytes;
	g_array_set_size(packs, due ? count : 0);
	return NULL;
}

struct error *compaction_choose_rewrite(const ClaimTurn *turn, GArray *objects)
{
	TRY(catalog_list_objects_to_rewrite(turn->transaction, 1 + claim_turn_count(turn),
					    objects));
	claim_turn_skip_claimed(turn, objects);
	g_array_set_size(objects, MIN(objects->len, 1));
	return NULL;
}

/* Consecutive segments that one merge could take. */
struct window {
	const struct stored_object *first;
	uint64_t bytes, largest;
	int64_t last_rolled_day, first_unrolled_day;
};

/* No day may be rolled up in one source and not in another, and no work be made for rolling up. */
static bool agree_in_rollups(const struct window *window, const struct stored_object *next)
{
	bool rolled = next->last_rolled_day >= 0;
	bool unrolled = next->first_unrolled_day >= 0;

	/* Runs that are apart have no days. */
	if (!(rolled || unrolled) ||
	    (window->last_rolled_day < 0 && window->first_unrolled_day < 0))
		return true;
	if (rolled != (window->last_rolled_day >= 0) ||
	    unrolled != (window->first_unrolled_day >= 0))
		return false;
	return !(rolled && unrolled) ||
	       MAX(window->last_rolled_day, next->last_rolled_day) <
		       MIN(window->first_unrolled_day, next->first_unrolled_day);
}

/* A merge across a segment that is in other hands would leave a gap in every run. */
static bool window_can_take(const Store *store, const struct window *window,
			    const struct stored_object *next)
{
	return !next->claimed && arrived_together(store, window->first, next) &&
	       agree_in_rollups(window, next);
}

static void window_add(struct window *window, const struct stored_object *next)
{
	window->bytes += next->size;
	window->largest = MAX(window->largest, next->size);
	window->last_rolled_day = MAX(window->last_rolled_day, next->last_rolled_day);
	/* As unsigned, -1 is the largest. */
	if ((uint64_t)next->first_unrolled_day < (uint64_t)window->first_unrolled_day)
		window->first_unrolled_day = next->first_unrolled_day;
}

static bool gains_something(const struct window *window)
{
	return window->bytes <= SMALL_SEGMENT_BYTES ||
	       window->bytes >= window->largest + window->largest / 4;
}

/* How many segments from first on are worth merging; 0 for none. */
static unsigned merge_length(const Store *store, const GArray *segments, unsigned first,
			     uint64_t bytes_max, const struct merge_goal *goal)
{
	struct window window = { stored_object_at(segments, first), 0, 0, -1, -1 };
	unsigned best = 0;

	for (unsigned count = 1; count <= MIN(segments->len - first, MERGE_SOURCES_MAX); count++) {
		const struct stored_object *last = stored_object_at(segments, first + count - 1);

		if (last->first_arrival > goal->until_ns || !window_can_take(store, &window, last))
			break;
		if (window.bytes + last->size > SEGMENT_BYTES_MAX && count > 2 &&
		    window.bytes >= window.largest * LAST_TIER_RATIO)
			return count - 1;
		window_add(&window, last);
		if (window.bytes > bytes_max)
			break;
		if (count > 1 &&
		    (window.bytes >= window.largest * TIER_RATIO || count == MERGE_SOURCES_MAX ||
		     (last->first_arrival <= goal->eager_until_ns && gains_something(&window))))
			best = count;
	}
	return best;
}

struct error *compaction_choose_merge(Store *store, const ClaimTurn *turn, uint32_t shard,
				      const struct merge_goal *goal, GArray *segments)
{
	uint64_t bytes_max = goal->is_hurried ? compaction_batch_bytes(store) : SEGMENT_BYTES_MAX;

	bytes_max = MIN(bytes_max, bytes_for_retention(store, shard));
	bytes_max = MIN(bytes_max, space_for_merge(store));
	TRY(catalog_list_newest_segments(turn->transaction, shard, MERGE_CANDIDATES, segments));
	for (unsigned i = 0; i < segments->len; i++)
		stored_object_at(segments, i)->claimed |=
			claim_turn_has(turn, stored_object_at(segments, i));
	for (unsigned first = 0; first < segments->len; first++) {
		unsigned count = merge_length(store, segments, first, bytes_max, goal);

		if (count) {
			g_array_set_size(segments, first + count);
			g_array_remove_range(segments, 0, first);
			return NULL;
		}
	}
	g_array_set_size(segments, 0);
	return NULL;
}
