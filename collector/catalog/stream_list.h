/* Lists the catalog's streams for their users, a page at a time. */
#pragma once

#include "collector/catalog/catalog.h"

/* Its texts are valid during the handler's call. */
struct listed_stream {
	int64_t id;
	const char *name, *host;
	const char *labels, *events; /* JSON */
	bool imported, pending, has_ended;
	int64_t start_ns, end_ns; /* the end is before the start if it has no time */
	int64_t last_arrival;
	int64_t chunks, missing_chunks, dropped_chunks;
};
typedef struct error *listed_stream_handler(void *context, const struct listed_stream *stream);

struct stream_page {
	int64_t below_id;
	int64_t from_ns, to_ns; /* half-open; INT64_MIN and INT64_MAX where unbounded */
	unsigned limit;
};

/* The newest first, which is by descending id. Pending streams are among them. */
struct error *catalog_list_stream_page(Transaction *transaction, struct stream_page page,
				       listed_stream_handler *handler, void *context);
