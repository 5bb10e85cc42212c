/*
 * Chooses what to compact: packs in batches, segments with dead data one by one, and the other
 * segments of a shard in tiers of similar size.
 */
#pragma once

#include "collector/store/claims.h"

enum {
	COMPACTION_BATCH_PACKS = 1024,
	SEGMENT_BYTES_MAX = 1 << 30,
	/* A merge must grow its largest source this many times, so a sample is rewritten seldom. */
	TIER_RATIO = 6,
};

uint64_t compaction_batch_bytes(const Store *store);

/* How many times larger a merge of these segments could be, as far as retention is concerned. */
double compaction_growth_allowed(const Store *store, const GArray *segments);

/*
 * Each of these leaves the sources of one job in an empty array, or nothing.
 *
 * Packs that arrived up to due_ns are taken however few and young they are, and those after
 * until_ns not at all.
 */
struct error *compaction_choose_packs(Store *store, const ClaimTurn *turn, int64_t due_ns,
				      int64_t until_ns, GArray *packs);
struct error *compaction_choose_rewrite(const ClaimTurn *turn, GArray *objects);

struct merge_goal {
	int64_t until_ns;       /* segments that arrived later are left alone */
	int64_t eager_until_ns; /* those that arrived up to here are merged even for a small gain */
	bool is_hurried;        /* no merge may take longer than a batch of packs */
};

struct error *compaction_choose_merge(Store *store, const ClaimTurn *turn, uint32_t shard,
				      const struct merge_goal *goal, GArray *segments);
