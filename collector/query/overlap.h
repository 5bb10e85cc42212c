/*
 * Streams of one host and boot that record the same event of the same tasks at the same time. Of
 * those that a selection picks, one counts for each task and time: the one that covers it best, and
 * among equals the one of higher rank. docs/exactness.md has the rules.
 */
#pragma once

#include "collector/query/plan.h"
#include "collector/segment/rollup.h"

typedef struct overlap Overlap;

void overlap_free(Overlap *overlap);

/* From the catalog's rows alone: gives an overlap to each of the plan's streams that may have one.
 */
struct error *overlaps_find(struct query_plan *plan);

/*
 * Reads what those streams cover, marks their contested runs, and takes from their tombstones'
 * sums what another stream stands in for. A second call does nothing.
 */
struct error *overlaps_resolve(struct query_plan *plan, Objects *objects);

/*
 * Sets the verdict of each sample that another stream stands for to covered, and passes over those
 * that have it already. The block needs its times.
 */
void overlap_mark_samples(const Overlap *overlap, const struct dictionary *dictionary,
			  const struct block *block, uint32_t covered, uint32_t *verdicts);

/*
 * How much of what a note of this chunk tells is its stream's to count, from 0 to 1. That is less
 * than 1 only for loss that another stream makes up for, or counts itself.
 */
double overlap_note_share(const Overlap *overlap, const struct block_chunk *chunk,
			  const struct note *note);

/* Whether the run's rollup, less the groups that another stream covers, has just what counts. */
bool overlap_allows_rollup(const struct plan_run *run, const GArray *note_sums);
bool overlap_covers_group(const struct plan_run *run, const struct dictionary *dictionary,
			  const struct rollup_group *group);

static inline uint64_t share_of_count(uint64_t count, double share)
{
	return share < 1 ? (uint64_t)((double)count * share + 0.5) : count;
}
