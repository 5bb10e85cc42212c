/* Places a wait in fleet time, and says how much of its period lies in which part of that time. */
#pragma once

#include "collector/segment/block_extras.h"
#include "shared/perf/wait.h"

/* The period is spread evenly over it. It is never empty. */
struct wait_extent {
	int64_t start_ns, end_ns; /* the end is not included */
	uint64_t period;
};

/* extras may be NULL, which loses all that the sample's period does not say. */
static inline struct wait_details block_wait_details(const struct block_sample *sample,
						     const struct sample_extras *extras)
{
	struct sample fields = { .period = sample->period };

	if (extras) {
		fields.details = extras->details;
		fields.page_sizes = extras->page_sizes;
	}
	return sample_wait(&fields);
}

/* Whether the block's waits cannot be placed without their extras. */
static inline bool block_has_summed_waits(const struct block *block)
{
	for (uint32_t i = 0; i < interner_count(&block->counters); i++) {
		if (interner_at(&block->counters, struct block_counter, i)->misc & MISC_WAIT_SUMMED)
			return true;
	}
	return false;
}

/*
 * Of a period that lasted length_ns up to end on the perf clock. What would lie before earliest_ns
 * moves up, so no time is lost. One without a length lies in the nanosecond of its end.
 */
static inline struct wait_extent wait_extent_of(const struct time_map *map, uint64_t end,
						uint64_t length_ns, uint64_t period,
						int64_t earliest_ns)
{
	int64_t end_ns = time_map_apply(map, end);
	__int128 before_chunk = (__int128)map->perf_start - end + length_ns;
	__int128 start_ns = before_chunk > 0 ? map->fleet_start - before_chunk
					     : time_map_apply(map, end - length_ns);

	start_ns = MAX(start_ns, earliest_ns);
	if (start_ns < end_ns)
		return (struct wait_extent){ (int64_t)start_ns, end_ns, period };
	end_ns = MIN(end_ns, INT64_MAX - 1);
	return (struct wait_extent){ end_ns, end_ns + 1, period };
}

static inline uint64_t wait_period_before(const struct wait_extent *extent, int64_t time_ns)
{
	if (time_ns <= extent->start_ns)
		return 0;
	if (time_ns >= extent->end_ns)
		return extent->period;

	uint64_t part = (uint64_t)time_ns - (uint64_t)extent->start_ns;
	uint64_t whole = (uint64_t)extent->end_ns - (uint64_t)extent->start_ns;
	return whole == extent->period
		       ? part
		       : (uint64_t)((unsigned __int128)part * extent->period / whole);
}

/* Parts that adjoin add up exactly. The range must not be empty, and must touch the extent. */
static inline struct wait_extent wait_extent_part(const struct wait_extent *extent,
						  int64_t start_ns, int64_t end_ns)
{
	return (struct wait_extent){ MAX(start_ns, extent->start_ns), MIN(end_ns, extent->end_ns),
				     wait_period_before(extent, end_ns) -
					     wait_period_before(extent, start_ns) };
}
