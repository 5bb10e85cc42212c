/*
 * Computes a chunk's time map, the line from its perf clock to fleet time. Whatever numbers an
 * envelope holds, its map runs forwards.
 */
#pragma once

#include "collector/catalog/clocks.h"
#include "collector/segment/time_map.h"

/* Uses the wall clock at the stream's origin. A stream's chunks agree, whichever comes first. */
struct time_map map_fit_by_origin(const struct envelope *envelope);

/* The fleet times between which a chunk must lie, so that its stream runs forwards. */
struct map_limits {
	int64_t from, to;
};

/*
 * Records that come late make chunks overlap on the perf clock, and the limits let them overlap by
 * as much in fleet time.
 */
struct map_limits map_fit_limits(const struct envelope *envelope,
				 const struct neighbour_ranges *neighbours);

/* Uses the clock exchanges of its boot, at least one. *error_ns holds for the whole chunk. */
struct time_map map_fit_by_exchanges(const struct envelope *envelope,
				     const struct clock_history *history, struct map_limits limits,
				     int64_t *error_ns);
