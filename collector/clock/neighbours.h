/* Where the chunks of a stream have been placed, as far as the chunks still to come must know. */
#pragma once

#include "collector/clock/placement.h"
#include "collector/store/catalog.h"

/* One end of a stretch of consecutive chunks. */
struct edge {
	bool exists;
	int64_t first_sequence, last_sequence; /* of its stretch */
	uint64_t perf_ns;
	int64_t fleet_ns;
};

/* The end of the nearest stretch before a chunk, and the start of the nearest after it. */
struct neighbours {
	struct edge before, after;
};

/* They are known after transaction_wait(). */
struct error *neighbours_ask(Transaction *transaction, int64_t stream, int64_t sequence,
			     struct neighbours *neighbours);

/*
 * What they leave to the chunk. Stragglers make chunks overlap on the perf clock, and by that much
 * they overlap in fleet time too.
 */
struct placement_room neighbours_room(const struct neighbours *neighbours,
				      const struct envelope *envelope);

/* Adds the chunk, joined to the neighbours that it touches. */
struct error *neighbours_join(Transaction *transaction, int64_t stream, int64_t sequence,
			      const struct neighbours *neighbours, const struct time_map *map);
