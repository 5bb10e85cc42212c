/* The arithmetic of placing a chunk in fleet time. Any envelope gives a map that runs forwards. */
#pragma once

#include "collector/store/time_map.h"
#include "shared/clock_exchange.h"

/* By the wall clock at the stream's origin. A stream's chunks agree, whichever comes first. */
struct time_map placement_by_origin(const struct envelope *envelope);

/* The fleet times that a stream's other chunks leave to this one. */
struct placement_room {
	int64_t from, to;
};

/* By the exchanges of its boot, which are not empty. *error_ns holds for the whole chunk. */
struct time_map placement_by_exchanges(const struct envelope *envelope,
				       const struct clock_history *history,
				       struct placement_room room, int64_t *error_ns);
