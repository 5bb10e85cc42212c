/* Sums a timeline and the loss for each host of a selection, all on the same time buckets. */
#pragma once

#include "collector/query/exec/buckets.h"
#include "collector/query/exec/query.h"
#include "shared/chunk/envelope.h"

struct host_row {
	const char *name;
	struct event_counts dropped; /* from tombstones */
	uint64_t missing_chunks;
};

typedef struct host_timelines {
	struct query *query;
	struct buckets buckets;
	GArray *hosts; /* struct host_row, in the order of the rows of the query's totals */
} HostTimelines;

/* Takes query. */
struct error *host_timelines_make(struct query *query, int64_t step_ns, HostTimelines **timelines);
void host_timelines_free(HostTimelines *timelines);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostTimelines, host_timelines_free)

/* lost_records and lost_sideband are not counted by host, and stay 0. */
struct loss host_timelines_loss(const HostTimelines *timelines, size_t row);
