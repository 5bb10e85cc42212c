/* Divides a selection's time into the buckets of a timeline. */
#pragma once

#include "collector/query/plan.h"

/* Consecutive time buckets of equal length, in fleet time. */
struct buckets {
	int64_t start_ns, step_ns;
	size_t count;
	/* Optional, and only for a single event: each host's own row, by the host's name. */
	GHashTable *rows;
	bool from_whole_hour; /* the first may then start before the selection does */
	bool by_group;        /* also fills the totals' cells */
};

/* Buckets align with the selection's start, or else 1970. buckets may be NULL. */
struct time_steps buckets_steps(const struct buckets *buckets, const struct selection *selection);

/* Sets start_ns and count from step_ns. */
struct error *buckets_lay_out(const struct query_plan *plan, struct buckets *buckets);

/* time_ns must lie in one of the buckets. */
static inline size_t buckets_index(const struct buckets *buckets, int64_t time_ns)
{
	return ((uint64_t)time_ns - (uint64_t)buckets->start_ns) / (uint64_t)buckets->step_ns;
}
