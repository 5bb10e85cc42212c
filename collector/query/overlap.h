/*
 * Keeps samples from counting twice where streams of one host and boot have recorded the same event
 * of the same tasks at the same time. For each task and time, one of the selected streams counts:
 * the one that covers it best, and among equals the one of higher rank. docs/internals/exactness.md
 * has the rules.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/segment/rollup.h"

typedef struct overlap Overlap;

void overlap_free(Overlap *overlap);

/* Gives an overlap to each stream that may have one, judging by the catalog's rows alone. */
struct error *overlaps_find(struct query_plan *plan);

/*
 * Reads the coverage of those streams and marks their contested runs. It also subtracts from their
 * dropped counts what another stream has recorded. A second call does nothing.
 */
struct error *overlaps_resolve(struct query_plan *plan, Objects *objects);

/*
 * Sets the group id to covered for each sample that another stream counts instead. It skips the
 * waits, and the samples that have that id already. The block needs its times.
 */
void overlap_mark_samples(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, uint32_t covered, uint32_t *group_ids);

/* Appends to covered the parts of a wait, which lies in range, that another stream counts. */
void overlap_find_covered(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, const struct block_chunk *chunk,
			  const struct block_sample *sample, struct time_range range,
			  TimeSet *covered);

/*
 * How much of a side-band record of this chunk is its stream's to count, from 0 to 1. That is less
 * than 1 only for loss that another stream makes up for, or counts itself.
 */
double overlap_sideband_share(const Overlap *overlap, const struct block_chunk *chunk,
			      const struct sideband *sideband);

/* Whether the run's rollup is exact once the groups that another stream covers are left out. */
bool overlap_allows_rollup(const struct plan_run *run, const GArray *sideband_sums);
bool overlap_covers_group(const struct plan_run *run, const struct dictionary *dictionary,
			  const struct rollup_group *group);

static inline uint64_t share_of_count(uint64_t count, double share)
{
	return share < 1 ? (uint64_t)((double)count * share + 0.5) : count;
}
