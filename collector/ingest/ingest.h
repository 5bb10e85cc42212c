/*
 * Stores uploaded chunks durably and exactly once. An upload passes four steps:
 *
 *   check.h   refuses a file that is not a valid chunk; the caller does this
 *   dedup.h   tells whether the chunk is new, a duplicate or a conflict
 *   pack.h    writes a batch of chunks as one object
 *   commit.h  adds the batch to the catalog
 *
 * This module queues the uploads, and runs the thread that forms batches. Thread-safe.
 */
#pragma once

#include "collector/ingest/check.h"
#include "collector/store/store.h"

typedef struct ingest Ingest;

/* Starts the thread. The three parts outlive it. */
Ingest *ingest_new(Catalog *catalog, Objects *objects, Store *store);

/* Completes the uploads that are waiting. */
void ingest_free(Ingest *ingest);

enum ingest_outcome {
	INGEST_STORED,    /* it is durable */
	INGEST_DUPLICATE, /* it was stored before */
	INGEST_CONFLICT,  /* it contradicts what is stored, and sending it again will not help */
	INGEST_BUSY,      /* compaction must first make room for it */
	INGEST_FAILED,    /* the catalog or the objects failed; the sender should try again */
};

/* Takes err, which is NULL for a stored upload and for a duplicate. */
typedef void ingest_completion(void *context, const Upload *upload, enum ingest_outcome outcome,
			       struct error *err);

/*
 * Takes upload, and calls complete once: before it returns, or later on ingest's thread. The
 * upload's file must last until then. pause_ns is how long the sender was quiet before this upload.
 */
void ingest_submit(Ingest *ingest, Upload *upload, int64_t pause_ns, ingest_completion *complete,
		   void *context);
