/* Keeps a host's clock exchanges, and places its chunks in fleet time. */
#pragma once

#include "collector/clock/clock.h"
#include "collector/store/time_map.h"

/* The work for one new chunk or tombstone. */
typedef struct placing Placing;

/* Borrows envelope and report, which may be NULL. */
Placing *placing_new(int64_t host, const struct envelope *envelope, const ClockReport *report);
void placing_free(Placing *placing);

/* Queues what it must read. stream is 0 for a new one. */
struct error *placing_ask(Placing *placing, Transaction *transaction, int64_t stream);

/*
 * After transaction_wait(): keeps the report's exchanges, updates the host's clock columns, and
 * says where the chunk lies. The chunks before and after it keep their places, and it lies between.
 */
struct error *placing_settle(Placing *placing, Transaction *transaction, int64_t stream,
			     struct time_map *map);
