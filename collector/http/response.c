#include "collector/http/response.h"

#include "collector/http/request_private.h"
#include "shared/gzip.h"
#include "shared/log.h"

enum {
	GZIP_MIN_SIZE = 256,
	BLOCK_SIZE = 64 << 10,
	READ_AHEAD_SIZE = 128 << 10,
	/* Two pieces of the usual size, and gzip's state. */
	STREAM_MEMORY = 1 << 20,
};

static bool accepts_gzip(const char *header)
{
	g_autofree char *lower = g_ascii_strdown(header, -1);
	g_auto(GStrv) codings = g_strsplit(lower, ",", -1);
	for (char **coding = codings; *coding; coding++) {
		const char *name = g_strstrip(*coding);
		if (strcspn(name, "; ") != strlen("gzip") || !g_str_has_prefix(name, "gzip"))
			continue;
		const char *weight = strstr(name, "q=");
		return !weight || g_ascii_strtod(weight + strlen("q="), NULL) > 0;
	}
	return false;
}

/* Whether a body that begins with start should be compressed for this client. */
static bool should_compress(const Request *request, struct span start)
{
	static const uint8_t magic[] = { 0x1f, 0x8b };
	const char *accept_encoding = request_header(request, "Accept-Encoding");

	return accept_encoding && start.size >= GZIP_MIN_SIZE &&
	       memcmp(start.data, magic, sizeof(magic)) != 0 && accepts_gzip(accept_encoding);
}

/* A streamed reply: a worker makes the next piece while the network thread sends the last. */
struct streamed_reply {
	Workers *workers;
	struct MHD_Connection *connection;

	/* Only the thread that is making a piece uses these. */
	struct byte_stream source;
	DeferredError *deferred_error;
	Gzip *gzip;
	bool source_ended;

	/* Only the network thread uses these. */
	GByteArray *sending;
	size_t sent;

	GMutex lock;
	GByteArray *next; /* the worker's until it is ready; empty after the last piece */
	enum {
		NEXT_PENDING,
		NEXT_READY,
		NEXT_FAILED,
	} next_state;
	bool suspended, abandoned;
};

static void streamed_reply_free(void *data)
{
	struct streamed_reply *reply = data;
	if (reply->source.release)
		reply->source.release(reply->source.context);
	deferred_error_unref(reply->deferred_error);
	gzip_free(reply->gzip);
	g_byte_array_unref(reply->sending);
	g_byte_array_unref(reply->next);
	g_mutex_clear(&reply->lock);
	g_free(reply);
}

static struct error *read_source(struct streamed_reply *reply, GByteArray *out)
{
	TRY(reply->source.next(reply->source.context, out));
	reply->source_ended = out->len == 0;
	return deferred_error_check(reply->deferred_error);
}

static struct error *make_piece(struct streamed_reply *reply, GByteArray *out)
{
	g_byte_array_set_size(out, 0);
	while (out->len == 0 && !reply->source_ended) {
		if (!reply->gzip)
			return read_source(reply, out);
		g_autoptr(GByteArray) plain = g_byte_array_new();
		TRY(read_source(reply, plain));
		gzip_append(reply->gzip, span_of_array(plain), reply->source_ended, out);
	}
	return NULL;
}

static void make_next(void *data)
{
	struct streamed_reply *reply = data;
	struct error *err = make_piece(reply, reply->next);

	g_mutex_lock(&reply->lock);
	reply->next_state = err ? NEXT_FAILED : NEXT_READY;
	bool abandoned = reply->abandoned;
	if (reply->suspended)
		workers_resume(reply->workers, reply->connection);
	reply->suspended = false;
	g_mutex_unlock(&reply->lock);

	log_as_warning(error_wrap(err, "cutting a download short"));
	if (abandoned)
		streamed_reply_free(reply);
}

/* Returns 1 once there is more to send, or else what on_read() must return. */
static ssize_t advance(struct streamed_reply *reply)
{
	g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&reply->lock);
	(void)locked;
	if (reply->next_state == NEXT_PENDING) {
		if (!reply->suspended)
			reply->suspended = workers_suspend(reply->workers, reply->connection);
		return reply->suspended ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
	}
	if (reply->next_state == NEXT_FAILED)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (reply->next->len == 0)
		return MHD_CONTENT_READER_END_OF_STREAM;

	GByteArray *spent = reply->sending;
	reply->sending = reply->next;
	reply->sent = 0;
	reply->next = spent;
	reply->next_state = NEXT_PENDING;
	workers_run(reply->workers, POOL_DOWNLOAD, make_next, reply);
	return 1;
}

static ssize_t on_read(void *data, uint64_t position, char *out, size_t room)
{
	struct streamed_reply *reply = data;
	if (reply->sent == reply->sending->len) {
		ssize_t outcome = advance(reply);
		if (outcome <= 0)
			return outcome;
	}
	size_t size = MIN(room, reply->sending->len - reply->sent);
	memcpy(out, reply->sending->data + reply->sent, size);
	reply->sent += size;
	return (ssize_t)size;
}

/* Releasing the source may be slow, so the network thread leaves it to a worker. */
static void on_done(void *data)
{
	struct streamed_reply *reply = data;
	g_mutex_lock(&reply->lock);
	reply->abandoned = true;
	bool idle = reply->next_state != NEXT_PENDING;
	g_mutex_unlock(&reply->lock);
	if (idle)
		workers_run(reply->workers, POOL_DOWNLOAD, streamed_reply_free, reply);
}

static void make_first_piece(struct streamed_reply *reply, Request *request)
{
	g_autoptr(GByteArray) plain = g_steal_pointer(&request->stream_start);
	if (should_compress(request, span_of_array(plain))) {
		reply->gzip = gzip_new();
		/* This yields at least the gzip header, and so does not look like the end. */
		gzip_append(reply->gzip, span_of_array(plain), false, reply->next);
		request_add_reply_header(request, "Content-Encoding", "gzip");
	} else {
		put_span(reply->next, span_of_array(plain));
	}
}

/* Takes over the request's stream. */
static struct MHD_Response *streamed_response(Workers *workers, Request *request)
{
	struct streamed_reply *reply = g_new(struct streamed_reply, 1);
	*reply = (struct streamed_reply){
		.workers = workers,
		.connection = request->connection,
		.source = request->stream,
		.deferred_error = deferred_error_ref(request->deferred_error),
		.sending = g_byte_array_new(),
		.next = g_byte_array_new(),
		.next_state = NEXT_READY,
	};
	g_mutex_init(&reply->lock);
	request->stream = (struct byte_stream){ 0 };
	request->reply_memory = STREAM_MEMORY;
	make_first_piece(reply, request);

	uint64_t size = reply->gzip ? 0 : reply->source.size;
	return MHD_create_response_from_callback(size ?: MHD_SIZE_UNKNOWN, BLOCK_SIZE, on_read,
						 reply, on_done);
}

struct error *response_read_ahead(Request *request)
{
	const struct byte_stream *stream = &request->stream;
	if (!stream->next || request->stream_start)
		return NULL;

	g_autoptr(GByteArray) start = g_byte_array_new();
	g_autoptr(GByteArray) piece = g_byte_array_new();
	do {
		TRY(stream->next(stream->context, g_byte_array_set_size(piece, 0)));
		put_span(start, span_of_array(piece));
	} while (piece->len && start->len < READ_AHEAD_SIZE);
	if (piece->len) {
		request->stream_start = g_steal_pointer(&start);
		return NULL;
	}

	g_autofree char *content_type = g_strdup(request->content_type);
	request_reply(request, request->status, content_type,
		      g_byte_array_free_to_bytes(g_steal_pointer(&start)));
	return NULL;
}

size_t response_memory(const Request *request)
{
	if (request->stream.next)
		return STREAM_MEMORY;

	size_t size = request->reply_body ? g_bytes_get_size(request->reply_body) : 0;
	return size < READ_AHEAD_SIZE ? 0 : size;
}

static void release_bytes(void *bytes)
{
	g_bytes_unref(bytes);
}

static struct MHD_Response *whole_response(Request *request)
{
	GBytes *body = g_steal_pointer(&request->reply_body);
	if (should_compress(request, span_of_bytes(body))) {
		g_autoptr(Gzip) gzip = gzip_new();
		GByteArray *compressed = g_byte_array_new();
		gzip_append(gzip, span_of_bytes(body), true, compressed);
		g_bytes_unref(body);
		body = g_byte_array_free_to_bytes(compressed);
		request_add_reply_header(request, "Content-Encoding", "gzip");
	}
	struct span content = span_of_bytes(body);
	request->reply_memory = content.size;
	return MHD_create_response_from_buffer_with_free_callback_cls(
		content.size, (void *)content.data, release_bytes, body);
}

static void add_default_header(struct MHD_Response *response, const char *name, const char *value)
{
	if (value && !MHD_get_response_header(response, name))
		MHD_add_response_header(response, name, value);
}

void response_prepare(Workers *workers, Request *request)
{
	struct error *err = deferred_error_check(request->deferred_error);
	if (!err && !request->status)
		err = error_new(ERROR_FAILED, "the route gave no answer");
	if (!err)
		err = response_read_ahead(request) ?: deferred_error_check(request->deferred_error);
	if (err)
		request_fail(request, err);
	request->response = request->stream.next ? streamed_response(workers, request)
						 : whole_response(request);

	GPtrArray *headers = request->reply_headers;
	for (unsigned i = 0; i < headers->len; i += 2)
		MHD_add_response_header(request->response, headers->pdata[i],
					headers->pdata[i + 1]);
	add_default_header(request->response, "Content-Type", request->content_type);
	add_default_header(request->response, "X-Content-Type-Options", "nosniff");
	add_default_header(request->response, "Cache-Control", "no-store");
	add_default_header(request->response, "Vary", "Accept-Encoding");
}
