/*
 * Checks that an uploaded file is a valid chunk or tombstone, which needs no catalog. It takes two
 * steps, so that a caller can refuse a chunk by its envelope before the records are parsed.
 */
#pragma once

#include "collector/clock/retime.h"
#include "shared/chunk/chunk.h"

/* A chunk or tombstone that has passed the checks. */
typedef struct upload {
	struct span file; /* borrowed */
	uint64_t digest;
	struct envelope *envelope;
	char *labels, *events; /* JSON, in the form that the catalog holds */
	char *counts;          /* likewise, for a tombstone */

	struct clock_report *clock; /* owned; the caller sets it if the sender made one */

	/* Set by dedup_classify(). An upload that has neither is new. */
	bool duplicate;
	struct error *conflict;
	char *notice; /* for the sender to show to its user, or NULL */

	uint64_t position; /* set by pack_write() */
} Upload;

void upload_free(Upload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_free)

static inline bool upload_is_new(const Upload *upload)
{
	return !upload->duplicate && !upload->conflict;
}

#define upload_set_notice(upload, ...)                                                             \
	(g_free((upload)->notice), (upload)->notice = g_strdup_printf(__VA_ARGS__))

/* Decompresses file, and checks its checksums and its envelope. ERROR_INVALID or ERROR_LIMIT. */
struct error *check_envelope(struct span file, Chunk **chunk);

/* Parses every record of the chunk that file gave, and empties the chunk. The same errors. */
struct error *check_records(struct span file, Chunk *chunk, Upload **upload);
