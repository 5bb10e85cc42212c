/* How an arrival stands towards what the catalog holds. */
#pragma once

#include "collector/ingest/arrival.h"

struct standing {
	int64_t host, stream; /* their ids; 0 if the stream is new */
	int64_t highest_sequence;
	bool in_gap;
	int64_t gap_first, gap_last;
	bool has_tombstone;
};

/* Marks the arrival as a duplicate or refused, if it is. Only the catalog's failures are errors. */
struct error *standing_read(Transaction *transaction, struct arrival *arrival,
			    struct standing *standing);
