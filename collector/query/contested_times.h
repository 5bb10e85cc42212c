/*
 * Finds from the catalog alone where a stream may have recorded the same as another of its host.
 * Which of them counts depends on the selection, so rollup files must not have those times.
 */
#pragma once

#include "collector/catalog/lookups.h"
#include "shared/chunk/stream_target.h"
#include "shared/units.h"

/* Streams of one boot share the perf clock, but each is placed in fleet time by itself. */
#define FLEET_TIME_SLACK_NS (60 * NS_PER_SECOND)

/* Whether two streams of one boot can have a task in common, and tell which. */
static inline bool targets_may_overlap(const struct stream_target *a, const struct stream_target *b)
{
	return (stream_target_recognises(a, b) || stream_target_recognises(b, a)) &&
	       !stream_target_is_disjoint(a, b);
}

/*
 * Looks at the hosts and times of spans, which it reorders. It appends each contested time, for
 * both streams, to found. Both arrays are of struct stream_span.
 */
struct error *contested_times_find(Transaction *transaction, GArray *spans, GArray *found);
