/* Lists the selected waits of a query about any event, to show beside its samples. */
#pragma once

#include "collector/query/results/stack_table.h"
#include "collector/query/results/whole_waits.h"
#include "collector/query/wait_reasons.h"

enum {
	TRACK_WAITS_MAX = 100000
};

/* One wait with all its pieces, or some summed ones. */
struct track_wait {
	int64_t start_ns, end_ns; /* within the selected time */
	uint64_t period;
	struct wait_details details;
	uint32_t group, stack, function;
	uint32_t whole; /* its number among the waits that have pieces */
	enum wait_reason reason;
	bool idle, summed, goes_on;
};

/*
 * Call this after query_sum(). If there are too many, waits that are shorter than *shortest_ns are
 * left out. Otherwise that is 0.
 */
struct error *track_waits_list(const struct query *query, StackTable *stacks, GArray *waits,
			       uint64_t *shortest_ns);
