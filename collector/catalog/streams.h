/*
 * Reads and writes the catalog's rows of streams, of the gaps in their sequence numbers, and of
 * their tombstones. A stream is the numbered chunks of one recording or import.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "shared/chunk/envelope.h"

typedef struct stored_stream {
	int64_t id; /* 0 if there is no such stream */
	char *host, *boot_id;
	char *labels, *events; /* JSON */
	uint64_t origin_perf_ns;
	int64_t origin_wall_ns;
	uint64_t cut_bytes, cut_ns;
	bool whole_heads;
	bool pending;             /* no query sees it until it is complete */
	int64_t chunks;           /* ever stored, also those that retention has removed */
	int64_t highest_sequence; /* -1 before the first chunk */
	bool has_ended;
	int64_t last_sequence; /* if it has ended */
} StoredStream;

void stored_stream_clear(StoredStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StoredStream, stored_stream_clear)

/* Whether every chunk of the stream has been stored. */
static inline bool stored_stream_is_complete(const StoredStream *stream)
{
	return stream->has_ended && stream->chunks > stream->last_sequence;
}

/* Queued: *stream is known after transaction_wait(). name is the envelope's stream id. */
struct error *catalog_prefetch_stream(Transaction *transaction, const char *name,
				      StoredStream *stream);

/* Queued: *id is known after transaction_wait(). */
struct error *catalog_add_stream(Transaction *transaction, int64_t host,
				 const struct envelope *envelope, const char *labels,
				 const char *events, int64_t *id);

/* What one chunk or tombstone changes in its stream's row. */
struct stream_update {
	int chunks, dropped_chunks; /* added to the counts */
	int64_t highest_sequence;
	const uint64_t *last_sequence; /* NULL unless the stream ends here */
	int64_t latest_ns;             /* kept if it is the latest so far */
	int64_t start_ns, end_ns;      /* of the chunk */
	int64_t arrival_ns;
	const char *target; /* kept unless the row has one */
};

struct error *catalog_update_stream(Transaction *transaction, int64_t stream,
				    const struct stream_update *update);

/* Sequence numbers below a stream's highest for which nothing has arrived. Both are included. */
struct sequence_gap {
	int64_t first, last;
};

/* Finds the gap that contains sequence. */
struct error *catalog_find_gap(Transaction *transaction, int64_t stream, int64_t sequence,
			       struct sequence_gap *gap, bool *found);

struct error *catalog_add_gap(Transaction *transaction, int64_t stream, struct sequence_gap gap);
struct error *catalog_delete_gap(Transaction *transaction, int64_t stream, struct sequence_gap gap);

/* Finds chunk_digest() of a chunk that is stored, in a pack or in a segment. */
struct error *catalog_find_chunk_digest(Transaction *transaction, int64_t stream, int64_t sequence,
					uint64_t *digest, bool *found);

/* What is known of a chunk that its agent had to drop. */
struct stored_tombstone {
	int64_t start_ns, end_ns;
	const char *counts; /* JSON */
};

/* The caller frees *counts, which stays NULL if there is no such tombstone. */
struct error *catalog_find_tombstone(Transaction *transaction, int64_t stream, int64_t sequence,
				     char **counts);
struct error *catalog_add_tombstone(Transaction *transaction, int64_t stream, int64_t sequence,
				    int64_t arrival_ns, const struct stored_tombstone *tombstone);
struct error *catalog_delete_tombstone(Transaction *transaction, int64_t stream, int64_t sequence);

/*
 * The functions below serve queries. They call a handler for each row, whose texts are valid during
 * the call. A time range is half-open. No query may see a pending stream or count its runs.
 */

/* Adds to a set of owned int64_t the ids of the streams with a run or a tombstone in the range. */
struct error *catalog_list_stream_ids(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				      GHashTable *ids);

typedef struct error *json_text_handler(void *context, const char *json);

/* Each distinct set of labels of any stream. */
struct error *catalog_list_label_sets(Transaction *transaction, json_text_handler *handler,
				      void *context);

/* Each distinct list of events of the streams that have a run in the time range. */
struct error *catalog_list_event_lists(Transaction *transaction, int64_t from_ns, int64_t to_ns,
				       json_text_handler *handler, void *context);

/* Consecutive chunks that the catalog knows of: a run, or one tombstone. */
struct chunk_range {
	int64_t first_sequence, last_sequence;
	int64_t start_ns, end_ns;
};
typedef struct error *chunk_range_handler(void *context, const struct chunk_range *range);

/* In order of sequence. */
struct error *catalog_list_chunk_ranges(Transaction *transaction, int64_t stream,
					chunk_range_handler *handler, void *context);

typedef struct error *stored_tombstone_handler(void *context,
					       const struct stored_tombstone *tombstone);

/* The stream's tombstones that touch the time range, in order of their ends. */
struct error *catalog_list_tombstones(Transaction *transaction, int64_t stream, int64_t from_ns,
				      int64_t to_ns, stored_tombstone_handler *handler,
				      void *context);

/* Those that end in the time range, in no order. */
struct error *catalog_list_tombstones_ending(Transaction *transaction, int64_t stream,
					     int64_t from_ns, int64_t to_ns,
					     stored_tombstone_handler *handler, void *context);
