#include "collector/ingest/dedup.h"

#include <inttypes.h>

#include "collector/catalog/imports.h"
#include "collector/catalog/removal.h"
#include "collector/ingest/replacement.h"

static void mark_conflict(Upload *upload, const char *reason)
{
	upload->conflict =
		error_new(ERROR_CONFLICT, "chunk %" PRIu64 " of stream %s: %s",
			  upload->envelope->sequence, upload->envelope->stream_id, reason);
}

static void mark_duplicate_or_conflict(Upload *upload, bool same, const char *reason)
{
	if (same)
		upload->duplicate = true;
	else
		mark_conflict(upload, reason);
}

/* A stream that was stored before the catalog kept these keys must be able to go on. */
static bool same_events(const char *stored, const char *uploaded)
{
	if (g_str_equal(stored, uploaded))
		return true;
	g_autoptr(GString) plain = g_string_new(uploaded);
	g_string_replace(plain, ",\"within_span\":true", "", 0);
	if (!strstr(stored, "\"without_idle\""))
		g_string_replace(plain, ",\"without_idle\":true", "", 0);
	return g_str_equal(stored, plain->str);
}

/* Two releases import the same file under one stream id, but cut it at different records. */
static bool is_cut_by_other_release(const struct envelope *envelope, const StoredStream *stream)
{
	return envelope->imported && strcmp(stream->host, envelope->host) == 0 &&
	       stream->whole_heads != envelope->whole_heads;
}

/* Says why the upload cannot belong to the stream, or gives NULL. */
static const char *stream_mismatch(const Upload *upload, const StoredStream *stream)
{
	const struct envelope *envelope = upload->envelope;
	int64_t sequence = (int64_t)envelope->sequence;
	if (strcmp(stream->host, envelope->host) != 0)
		return "the stream belongs to another host";
	if (strcmp(stream->labels, upload->labels) != 0)
		return "the stream has other labels";
	if (!same_events(stream->events, upload->events))
		return "the stream has other events or speeds";
	if (strcmp(stream->boot_id, envelope->boot_id) != 0)
		return "the stream comes from another boot";
	if (stream->cut_bytes != envelope->cut_bytes || stream->cut_ns != envelope->cut_ns)
		return "the stream is cut at another size or time";
	if (stream->origin_perf_ns != envelope->origin.perf_ns ||
	    stream->origin_wall_ns != envelope->origin.wall_ns)
		return "the stream starts at another time";
	if (envelope->last && sequence < stream->highest_sequence)
		return "it claims to be the last, but the stream has a later one";
	if (stream->has_ended && sequence > stream->last_sequence)
		return "the stream ended with an earlier one";
	return NULL;
}

static void compare_with_stream(Upload *upload, const StoredStream *stream)
{
	if (is_cut_by_other_release(upload->envelope, stream)) {
		mark_duplicate_or_conflict(
			upload, stored_stream_is_complete(stream),
			"another release began this import, and cut it elsewhere: import the file again with --collector, with an agent of the collector's release");
		return;
	}
	const char *reason = stream_mismatch(upload, stream);
	if (reason)
		mark_conflict(upload, reason);
}

/* Agents from before fingerprints make the same chunks of a file, but for their envelopes. */
static struct error *compare_digests(const Dedup *dedup, Transaction *transaction, Upload *upload,
				     uint64_t stored)
{
	bool same = upload->envelope->dropped || stored == upload->digest;
	if (!same && upload->envelope->imported) {
		g_autoptr(Fingerprint) fingerprint = NULL;
		TRY(catalog_find_fingerprint(transaction, dedup->stream.id, &fingerprint));
		same = !fingerprint != !upload->envelope->fingerprint;
	}
	mark_duplicate_or_conflict(upload, same, "other content is stored under this number");
	return NULL;
}

/* For a sequence number under which a chunk or a tombstone has arrived before. */
static struct error *compare_with_earlier_upload(Dedup *dedup, Transaction *transaction,
						 Upload *upload)
{
	int64_t sequence = (int64_t)upload->envelope->sequence;
	bool is_tombstone = upload->envelope->dropped;
	uint64_t digest;
	bool has_chunk;
	TRY(catalog_find_chunk_digest(transaction, dedup->stream.id, sequence, &digest,
				      &has_chunk));
	if (has_chunk)
		return compare_digests(dedup, transaction, upload, digest);

	g_autofree char *counts = NULL;
	TRY(catalog_find_tombstone(transaction, dedup->stream.id, sequence, &counts));
	dedup->has_tombstone = counts != NULL;
	if (!counts)
		/* Retention has removed the earlier one. Storing this would count it twice. */
		upload->duplicate = true;
	else if (is_tombstone)
		mark_duplicate_or_conflict(
			upload, g_str_equal(counts, upload->counts),
			"a tombstone with other counts is stored under this number");
	return NULL;
}

static uint64_t settings_of(const Upload *upload)
{
	const struct envelope *envelope = upload->envelope;
	return stream_settings_hash(upload->labels, envelope->origin.wall_ns, envelope->cut_bytes,
				    envelope->cut_ns);
}

/*
 * A recording goes on after the chunks that were deleted. An import may be made again, but its
 * chunks may also be what was left to send of the deleted one: so it counts only if all of it
 * comes.
 */
static struct error *classify_first(Dedup *dedup, Transaction *transaction, Upload *upload,
				    const struct deleted_stream *deleted)
{
	const struct envelope *envelope = upload->envelope;
	if (envelope->imported) {
		dedup->begins_pending = deleted->found && deleted->settings == settings_of(upload);
		return replacement_classify(transaction, upload, &dedup->begins_pending);
	}
	dedup->deleted_chunks = deleted->found ? deleted->highest_sequence + 1 : 0;
	upload->duplicate = (int64_t)envelope->sequence < dedup->deleted_chunks;
	return NULL;
}

/* Whether the upload may be of another import than its stream, with a deletion in between. */
static bool has_other_settings(const Upload *upload, const StoredStream *stream)
{
	return upload->envelope->imported && strcmp(stream->host, upload->envelope->host) == 0 &&
	       settings_of(upload) != stored_stream_settings(stream);
}

struct error *dedup_prefetch(Dedup *dedup, Transaction *transaction, const Upload *upload)
{
	return catalog_prefetch_stream(transaction, upload->envelope->stream_id, &dedup->stream);
}

struct error *dedup_classify(Dedup *dedup, Transaction *transaction, Upload *upload)
{
	int64_t sequence = (int64_t)upload->envelope->sequence;
	if (!dedup->stream.id || has_other_settings(upload, &dedup->stream)) {
		struct deleted_stream deleted;
		TRY(catalog_find_deleted_stream(transaction, upload->envelope->stream_id,
						&deleted));
		dedup->replaces_leftovers =
			dedup->stream.id && stream_is_still_deleted(&dedup->stream, &deleted);
		if (!dedup->stream.id || dedup->replaces_leftovers)
			return classify_first(dedup, transaction, upload, &deleted);
		/* A leftover of the deleted import, after the file was imported again. */
		upload->duplicate = deleted.found && deleted.settings == settings_of(upload);
		if (upload->duplicate)
			return NULL;
	}
	compare_with_stream(upload, &dedup->stream);
	/* Only a late or repeated chunk needs more than its stream's row. */
	if (!upload_is_new(upload) || sequence > dedup->stream.highest_sequence)
		return NULL;
	TRY(catalog_find_gap(transaction, dedup->stream.id, sequence, &dedup->gap, &dedup->in_gap));
	return dedup->in_gap ? NULL : compare_with_earlier_upload(dedup, transaction, upload);
}

void dedup_clear(Dedup *dedup)
{
	stored_stream_clear(&dedup->stream);
}
