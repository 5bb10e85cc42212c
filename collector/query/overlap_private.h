/* Declares an overlap and its rivals, for the two files that implement overlap.h. */
#pragma once

#include "collector/query/coverage.h"
#include "collector/query/overlap.h"

/* Another stream that has recorded one of this stream's events, and may count in its place. */
struct rival {
	const struct overlap *other;
	uint32_t own_event, event; /* the event's index in this stream, and in the other */
	bool outranks;
	bool unfiltered; /* it has every hit, and this stream only those that pass a filter */
	bool contains;   /* it has all of this stream's tasks, so it makes up for any loss */
	bool by_cgroup;  /* it has only the tasks whose samples name a cgroup within its target */
};

struct overlap {
	struct plan_stream *stream;
	const struct query_plan *plan;
	GPtrArray *peers; /* struct overlap, of the streams that may overlap with it */
	bool demoted;     /* see stream_target_compare() */
	struct coverage *coverage;
	GPtrArray *rivals;            /* struct rival; each chunk lists those that contest it */
	GPtrArray *containing_rivals; /* the rivals that have all of this stream's tasks */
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

static inline bool rival_wins(const struct rival *rival, enum coverage_level level,
			      enum coverage_level own)
{
	return level > own || (level == own && rival->outranks) ||
	       (rival->unfiltered && level >= COVERAGE_PARTIAL);
}

/* The stream's own chunk with this map, if it is contested. */
const struct covered_chunk *overlap_find_contested(const struct overlap *overlap,
						   const struct time_map *map);
