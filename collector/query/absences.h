/* The chunks of a stream that are not stored: dropped by a full spool, or not yet come. */
#pragma once

#include "collector/query/selection.h"
#include "collector/store/budget.h"
#include "collector/store/catalog.h"
#include "shared/chunk/envelope.h"

/* Adds those of the gaps that touch the selection's time. A gap spans from chunk to chunk. */
struct error *absences_count_missing(Transaction *transaction, const struct selection *selection,
				     int64_t stream, int64_t expired_sequence, uint64_t *missing);

/*
 * Sums, for each event (struct event_counts), the tombstones that end in the selection's time: so
 * adjoining selections count each of them once.
 */
struct error *absences_sum_dropped(Transaction *transaction, const struct selection *selection,
				   int64_t stream, GArray *counts);

struct tombstone {
	int64_t start_ns, end_ns;
	GArray *counts; /* struct event_counts, for each event */
};

/* The tombstones (struct tombstone) that touch the selection's time, in order of their ends. */
struct error *absences_list_dropped(Transaction *transaction, const struct selection *selection,
				    int64_t stream, Budget *budget, GArray **tombstones);

/* The index of the first that ends at this time or later, or their number. */
unsigned tombstones_seek(const GArray *tombstones, int64_t time_ns);
