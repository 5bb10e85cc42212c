/* Counts requests by route and status, with their sizes and durations. Thread-safe. */
#pragma once

#include "collector/http/route.h"

enum {
	DURATION_BOUNDS = 7
};

extern const int64_t duration_bounds_us[DURATION_BOUNDS];

/* The requests of one route that were answered with one status. */
struct request_counts {
	const struct route *route; /* NULL for requests that found none */
	unsigned status;
	uint64_t requests, received_bytes;
	/* From the end of the request to the start of its answer. */
	uint64_t total_us;
	uint64_t within[DURATION_BOUNDS]; /* a cumulative histogram */
};

typedef struct request_stats RequestStats;

RequestStats *request_stats_new(void);
void request_stats_free(RequestStats *stats);

/* Call it when the request's reply starts. */
void request_stats_count(RequestStats *stats, const Request *request);

struct server_stats {
	GArray *entries;    /* struct request_counts, by route; the caller frees it */
	int64_t started_us; /* since 1970 */
	unsigned connections, max_connections;
	unsigned long_polls; /* that are waiting */
};

/* Returns a snapshot for the server that took the request. */
struct server_stats server_stats(const Request *request);
