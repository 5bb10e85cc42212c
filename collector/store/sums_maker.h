/*
 * What the store asks of the code that writes sums segments. That code names frames, and so lies in
 * a layer above.
 */
#pragma once

#include <stdatomic.h>

#include "collector/catalog/objects.h"
#include "collector/segment/segment_writer.h"

struct sums_request {
	Catalog *catalog;
	Objects *objects;
	/*
	 * Segments, or sums segments. Those whose dictionaries memory has no room for are dropped.
	 */
	GArray *sources;
	unsigned least_sources; /* with fewer left it fails with ERROR_LIMIT */
	uint64_t memory;
	const atomic_bool *stopping; /* it then fails with ERROR_CONFLICT */
	int fd;                      /* an empty file */
	segment_growth_handler *on_growth;
	void *growth_context;

	/* These are filled in. */
	struct dictionary *dictionary;
	GArray *runs; /* struct stored_run */
	uint64_t size, samples;
	const struct stored_object *reading; /* the source that it has failed at, or NULL */
};

struct sums_maker {
	struct error *(*write)(void *context, struct sums_request *request);
	void *context;
};
