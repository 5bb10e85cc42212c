/* The rows that a new chunk or tombstone adds to the catalog. */
#pragma once

#include "collector/ingest/arrival.h"

/*
 * Enters the arrival, which lies in the pack with this id unless it is a tombstone. One that turns
 * out to be a duplicate, or is refused, is marked so and changes nothing.
 */
struct error *entry_add(Transaction *transaction, struct arrival *arrival, int64_t pack,
			int64_t now_ns);
