/*
 * Tells whether an uploaded chunk is new, a duplicate or a conflict. It works in two steps with
 * transaction_wait() between them, so that many uploads share a round trip to the catalog.
 */
#pragma once

#include "collector/catalog/streams.h"
#include "collector/ingest/check.h"

/* What the catalog holds of an upload's stream and sequence number. */
typedef struct dedup {
	StoredStream stream;
	bool in_gap; /* the chunk is late, and its number lies in this gap: */
	struct sequence_gap gap;
	bool has_tombstone;

	/* For an upload that begins its stream, perhaps anew after a deletion. */
	bool replaces_leftovers; /* stream is what came of a deleted import, and has to go */
	bool begins_pending;
	int64_t deleted_chunks; /* of a recording that goes on */
} Dedup;

void dedup_clear(Dedup *dedup);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Dedup, dedup_clear)

/* Queues the read of the upload's stream. dedup starts out zeroed. */
struct error *dedup_prefetch(Dedup *dedup, Transaction *transaction, const Upload *upload);

/* Marks the upload as a duplicate or a conflict, if it is one. Only the catalog can fail. */
struct error *dedup_classify(Dedup *dedup, Transaction *transaction, Upload *upload);
