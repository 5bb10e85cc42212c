/* How an arrival stands towards what the catalog holds. */
#pragma once

#include "collector/ingest/arrival.h"

struct standing {
	struct arrival *arrival;
	int64_t stream; /* its id; 0 if it is new */
	int64_t highest_sequence;
	bool in_gap;
	int64_t gap_first, gap_last;
	bool has_tombstone;
};

/*
 * standing_read() in two steps, with transaction_wait() between them, so that many arrivals can
 * share a round trip.
 */
struct error *standing_ask(Transaction *transaction, struct arrival *arrival,
			   struct standing *standing);
struct error *standing_settle(Transaction *transaction, struct standing *standing);

/* Marks the arrival as a duplicate or refused, if it is. Only the catalog's failures are errors. */
struct error *standing_read(Transaction *transaction, struct arrival *arrival,
			    struct standing *standing);
