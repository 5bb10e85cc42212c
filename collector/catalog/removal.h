/* Deletes streams and hosts from the catalog, and remembers the streams that were deleted. */
#pragma once

#include "collector/catalog/streams.h"

/* What it takes to delete a stream, and to remember it. */
struct stream_to_delete {
	int64_t id;
	char name[STREAM_ID_SIZE + 1];
	int64_t highest_sequence;
	uint64_t settings;
};

/* Appends up to limit of the host's streams. */
struct error *catalog_list_streams_to_delete(Transaction *transaction, const char *host,
					     unsigned limit, GArray *streams);

/*
 * For 1 to CATALOG_IDS_AT_ONCE streams, in a TRANSACTION_WRITE. No query sees them after the
 * commit. The objects that held their runs are marked, to be written anew without them.
 */
struct error *catalog_delete_streams(Transaction *transaction,
				     const struct stream_to_delete *streams, size_t count,
				     int64_t now_ns);

/* The same for one. */
struct error *catalog_delete_stream(Transaction *transaction, const char *name,
				    const StoredStream *stream, int64_t now_ns);

/* For a host without streams. *found is false if the catalog knew nothing of it. */
struct error *catalog_delete_host(Transaction *transaction, const char *name, bool *found);

/* Equal for two imports of a file that make the same chunks. labels are JSON. */
uint64_t stream_settings_hash(const char *labels, int64_t origin_wall_ns, uint64_t cut_bytes,
			      uint64_t cut_ns);

static inline uint64_t stored_stream_settings(const StoredStream *stream)
{
	return stream_settings_hash(stream->labels, stream->origin_wall_ns, stream->cut_bytes,
				    stream->cut_ns);
}

/* The latest stream of a name that was deleted. The name may be in use again. */
struct deleted_stream {
	bool found;
	int64_t highest_sequence;
	uint64_t settings;
};

struct error *catalog_find_deleted_stream(Transaction *transaction, const char *name,
					  struct deleted_stream *deleted);
struct error *catalog_forget_deleted_streams(Transaction *transaction, int64_t before_ns);

/* Whether stream, which has the deleted one's name, is absent or holds only its leftovers. */
static inline bool stream_is_still_deleted(const StoredStream *stream,
					   const struct deleted_stream *deleted)
{
	return deleted->found &&
	       (!stream->id ||
		(stream->pending && stored_stream_settings(stream) == deleted->settings));
}

/* Makes a new stream's chunks up to sequence count as stored and removed, and so not as missing. */
struct error *catalog_skip_deleted_chunks(Transaction *transaction, int64_t stream,
					  int64_t sequence);
