/* What overlap.c finds out about a stream, and overlap_filter.c applies. */
#pragma once

#include "collector/query/coverage.h"
#include "shared/perf/abi.h"

/* Another stream's record of one of a stream's events. */
struct rival {
	const struct overlap *other;
	uint32_t own_event, event; /* the latter is the other's */
	bool outranks;
	bool contains;  /* it has all of this stream's tasks, so its samples make up for any loss */
	bool by_cgroup; /* it has those tasks alone whose samples name a cgroup in its own */
};

struct overlap {
	struct plan_stream *stream;
	const struct query_plan *plan;
	GPtrArray *peers; /* struct overlap, of the streams that may overlap with it */
	bool demoted;     /* see target_compare() */
	struct coverage *coverage;
	GPtrArray *rivals;     /* a chunk lists those of them that may take some of its samples */
	GPtrArray *containers; /* those of them that have all of its tasks */
};

/* The rival's first chunk that touches this time on the perf clock, or NULL. */
static inline const struct covered_chunk *rival_chunk(const struct rival *rival, uint64_t start_ns,
						      uint64_t end_ns)
{
	const struct coverage *coverage = rival->other->coverage;
	unsigned at = coverage_seek(coverage, start_ns);

	return at < coverage->chunks->len &&
			       coverage_chunk_at(coverage, at)->map.perf_start <= end_ns
		       ? coverage_chunk_at(coverage, at)
		       : NULL;
}

static inline bool is_sleep_event(const struct overlap *overlap, uint32_t event)
{
	return g_str_equal(plan_event_at(overlap->plan, overlap->stream->events[event])->name,
			   OFFCPU_EVENT_NAME);
}

/* Replaces the stream's sums of its tombstones with what no rival makes up for. */
void overlap_sum_tombstones(struct overlap *overlap);
