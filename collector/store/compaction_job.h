/*
 * Runs one compaction: replaces packs or segments by one segment, or by one for each child of their
 * shard. The new segments are durable before the one commit that swaps them in, so a crash at any
 * point leaves the old answers, and orphans at worst.
 */
#pragma once

#include "collector/store/compaction_slots.h"

struct job_outcome {
	uint64_t chunks; /* that have left packs */
	bool was_split;
};

/*
 * It may leave the last sources as they are, or mark an object as damaged or full instead; so each
 * call makes some progress. ERROR_CONFLICT if a source has changed, or the job has had to give way.
 */
struct error *compaction_job_run(Store *store, GArray *sources, JobSlot *slot,
				 struct job_outcome *outcome);
