/*
 * Handles an agent's upload of a chunk, its query for how much of a stream is stored, and the
 * deletion of streams.
 */
#include <inttypes.h>

#include "collector/api/clock.h"
#include "collector/api/handlers.h"
#include "collector/catalog/removal.h"
#include "collector/ingest/ingest.h"
#include "collector/store/removal.h"
#include "shared/units.h"

static struct error *check_url(const Request *request, const struct envelope *envelope)
{
	const char *stream_id = request_path_part(request, 0);
	uint64_t sequence;
	TRY(error_wrap(parse_count(request_path_part(request, 1), 0, SEQUENCE_MAX, &sequence),
		       "the sequence number in the URL"));
	if (strcmp(stream_id, envelope->stream_id) != 0 || sequence != envelope->sequence)
		return error_new(ERROR_INVALID,
				 "the URL disagrees with the envelope: this chunk belongs at"
				 " streams/%s/chunks/%" PRIu64,
				 envelope->stream_id, envelope->sequence);
	return NULL;
}

static struct error *read_upload(const Request *request, Upload **upload)
{
	struct span file = request_body(request);
	if (file.size == 0)
		return error_new(ERROR_INVALID, "the body is empty; send the chunk's .lz4 file");
	g_autoptr(Chunk) chunk = NULL;
	TRY(error_wrap(check_envelope(file, &chunk), "the body is not a valid chunk"));
	if (!request_token_allows_host(request, chunk->envelope->host))
		return error_new(ERROR_DENIED, "this token is tied to other hosts than '%s'",
				 chunk->envelope->host);
	TRY(check_url(request, chunk->envelope));
	TRY(error_wrap(check_records(file, chunk, upload), "the body is not a valid chunk"));
	return clock_read_header(request, &(*upload)->clock);
}

struct deferred_put {
	Catalog *catalog;
	Request *request;
};

static void acknowledge(const struct deferred_put *put, const Upload *upload, bool duplicate)
{
	g_autofree char *digest = g_strdup_printf("%016" PRIx64, upload->digest);
	request_reply_json(put->request, 200,
			   json_pack("{ss so ss sb ss*}", "stream", upload->envelope->stream_id,
				     "sequence", json_count(upload->envelope->sequence), "digest",
				     digest, "duplicate", duplicate, "notice", upload->notice));
	clock_add_reply_header(put->catalog, put->request);
}

static void finish_put(void *context, const Upload *upload, enum ingest_outcome outcome,
		       struct error *err)
{
	g_autofree struct deferred_put *put = context;
	if (!err) {
		acknowledge(put, upload, outcome == INGEST_DUPLICATE);
	} else if (outcome == INGEST_BUSY) {
		request_refuse_as_busy(put->request, "%s", err->message);
		g_clear_pointer(&err, error_free);
	}
	request_finish(put->request, err);
}

/* PUT streams/ID/chunks/SEQ */
struct error *route_put_chunk(struct service *service, Request *request)
{
	g_autoptr(Upload) upload = NULL;
	TRY(read_upload(request, &upload));
	struct deferred_put put = { service->catalog, request };
	request_defer(request);
	ingest_submit(service->ingest, g_steal_pointer(&upload), request_idle_ns(request),
		      finish_put, g_memdup2(&put, sizeof(put)));
	return NULL;
}

static json_t *describe_stream(const StoredStream *stream)
{
	return json_pack("{so so? sb so so so sb s{soso}}", "host", json_text(stream->host),
			 "labels", json_loads(stream->labels, 0, NULL), "complete",
			 stored_stream_is_complete(stream), "chunks", json_integer(stream->chunks),
			 "cut_bytes", json_integer((json_int_t)stream->cut_bytes), "cut_ns",
			 json_integer((json_int_t)stream->cut_ns), "whole_heads",
			 stream->whole_heads, "origin", "perf_ns",
			 json_integer((json_int_t)stream->origin_perf_ns), "wall_ns",
			 json_integer(stream->origin_wall_ns));
}

/* GET streams/ID: what an import needs to go on where it stopped. */
struct error *route_stream(struct service *service, Request *request)
{
	const char *id = request_path_part(request, 0);
	TRY(stream_id_check(id));
	g_auto(StoredStream) stream = { 0 };
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(service->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_prefetch_stream(transaction, id, &stream));
	TRY(transaction_wait(transaction));
	struct deleted_stream deleted;
	TRY(catalog_find_deleted_stream(transaction, id, &deleted));
	if (stream_is_still_deleted(&stream, &deleted)) {
		request_refuse(request, 404, "deleted", "stream %s has been deleted", id);
		return NULL;
	}
	if (!stream.id)
		return error_new(ERROR_NOT_FOUND, "no chunk of stream %s has arrived", id);
	if (!request_token_allows_host(request, stream.host))
		return error_new(ERROR_DENIED,
				 "this token is tied to other hosts than the stream's");
	request_reply_json(request, 200, describe_stream(&stream));
	return NULL;
}

/* DELETE streams/ID */
struct error *route_delete_stream(struct service *service, Request *request)
{
	const char *id = request_path_part(request, 0);
	TRY(stream_id_check(id));
	TRY(removal_delete_stream(service->store, id));
	request_reply_json(request, 200, json_pack("{si}", "deleted_streams", 1));
	return NULL;
}

/* DELETE hosts/NAME */
struct error *route_delete_host(struct service *service, Request *request)
{
	const char *name = request_path_part(request, 0);
	uint64_t streams = 0;
	TRY(host_name_check(name));
	TRY(removal_delete_host(service->store, name, &streams));
	request_reply_json(request, 200, json_pack("{so}", "deleted_streams", json_count(streams)));
	return NULL;
}
