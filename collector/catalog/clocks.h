/*
 * Reads and writes the rows for re-timing chunks: the clock exchanges of each boot, and the ends of
 * each range of consecutive chunks that have their fleet times (the table placed_stretches).
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/clock_exchange.h"

struct boot_clock {
	struct clock_history history;
	int64_t updated; /* fleet time */
	/* The worst error of the chunks in the current time window, and in the one before. */
	int64_t window_error, earlier_error;
};

/* Queued: *clock is known after transaction_wait(). It stays as it is if the boot has no row. */
struct error *catalog_prefetch_boot_clock(Transaction *transaction, int64_t host,
					  const char *boot_id, struct boot_clock *clock);
struct error *catalog_set_boot_clock(Transaction *transaction, int64_t host, const char *boot_id,
				     const struct boot_clock *clock);

/* Deletes all but the host's most recently updated boots. */
struct error *catalog_delete_old_boot_clocks(Transaction *transaction, int64_t host, unsigned kept);

/* One instant on a stream's perf clock and in fleet time. */
struct time_point {
	uint64_t perf_ns;
	int64_t fleet_ns;
};

/* Consecutive chunks of a stream. */
struct retimed_range {
	bool exists;
	int64_t first_sequence, last_sequence;
	struct time_point start, end;
};

/* The nearest range that starts at or before a chunk, and the nearest that starts after it. */
struct neighbour_ranges {
	struct retimed_range before, after;
};

/* Queued: *neighbours is known after transaction_wait(). */
struct error *catalog_prefetch_neighbour_ranges(Transaction *transaction, int64_t stream,
						int64_t sequence,
						struct neighbour_ranges *neighbours);

/* Adds one chunk as a range, merged with those of its neighbours that it touches. */
struct error *catalog_add_retimed_chunk(Transaction *transaction, int64_t stream, int64_t sequence,
					const struct neighbour_ranges *neighbours,
					struct time_point start, struct time_point end);
