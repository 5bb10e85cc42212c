/*
 * Re-times a new chunk: stores the clock exchanges that came with it, and gives it a time map from
 * its perf clock to fleet time. It works in two steps, so that many chunks share a round trip to
 * the catalog.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/segment/time_map.h"
#include "shared/clock_exchange.h"

/* What the sender of a chunk says of its host's clock. */
struct clock_report {
	struct clock_statement statement;
	int64_t received_ns; /* fleet time */
};

/* The work for one chunk or tombstone. */
typedef struct retime Retime;

/* Borrows envelope and report. report may be NULL. */
Retime *retime_new(int64_t host, const struct envelope *envelope,
		   const struct clock_report *report);
void retime_free(Retime *retime);

/* Queues the reads that retime_chunk() needs. stream is 0 for a new one. */
struct error *retime_prefetch(Retime *retime, Transaction *transaction, int64_t stream);

/*
 * After transaction_wait(): stores the report's exchanges, updates the host's clock offset and
 * error, and computes the map. The stream's other chunks keep their times, and this one lies
 * between its neighbours.
 */
struct error *retime_chunk(Retime *retime, Transaction *transaction, int64_t stream,
			   struct time_map *map);
