/*
 * Counts the chunks of a stream that are not stored. A missing chunk has not arrived. A dropped one
 * has been replaced by a tombstone, which has only its counts.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/query/selection.h"
#include "collector/store/budget.h"
#include "shared/chunk/envelope.h"

/*
 * Adds to *missing the chunks of every gap that touches the selection's time. A gap lasts from the
 * end of the chunk before it to the start of the chunk after it.
 */
struct error *gaps_count_missing(Transaction *transaction, const struct selection *selection,
				 int64_t stream, int64_t expired_sequence, uint64_t *missing);

/*
 * Sums, for each event (struct event_counts), the tombstones that end in the selection's time: so
 * adjoining selections count each of them once.
 */
struct error *gaps_sum_dropped(Transaction *transaction, const struct selection *selection,
			       int64_t stream, GArray *counts);

struct tombstone {
	int64_t start_ns, end_ns;
	GArray *counts; /* struct event_counts, for each event */
};

/* The tombstones (struct tombstone) that touch the selection's time, in order of their ends. */
struct error *gaps_list_dropped(Transaction *transaction, const struct selection *selection,
				int64_t stream, Budget *budget, GArray **tombstones);

/* The index of the first tombstone that ends at this time or later, or their number. */
unsigned gaps_seek_tombstone(const GArray *tombstones, int64_t time_ns);
