/* The rows that new chunks and tombstones add to the catalog. */
#pragma once

#include "collector/ingest/arrival.h"

/*
 * Enters the arrivals, which lie in the pack with this id unless they are tombstones. One that
 * turns out to be a duplicate, or is refused, is marked so and adds nothing.
 */
struct error *entries_add(Transaction *transaction, GPtrArray *arrivals, int64_t pack,
			  int64_t now_ns);
