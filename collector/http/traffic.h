/* What the server has answered since it started. Thread-safe. */
#pragma once

#include "collector/http/routes.h"

enum {
	DURATION_BOUNDS = 7
};

extern const int64_t duration_bounds_us[DURATION_BOUNDS];

/* The answers of one route that have one status. */
struct answer_counts {
	const struct route *route; /* NULL for requests that found none */
	unsigned status;
	uint64_t requests, received_bytes;
	/* From the end of the request to the start of its answer. */
	uint64_t total_us;
	uint64_t within[DURATION_BOUNDS];
};

typedef struct traffic Traffic;

Traffic *traffic_new(void);
void traffic_free(Traffic *traffic);

/* As its answer starts. */
void traffic_count(Traffic *traffic, const Request *request);

struct server_figures {
	GArray *answers;    /* struct answer_counts, a route's together; the caller frees it */
	int64_t started_us; /* since 1970 */
	unsigned connections, max_connections, waiting_queries;
};

/* Of the server that took the request. */
struct server_figures server_figures(const Request *request);
