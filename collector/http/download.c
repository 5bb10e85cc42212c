#include "collector/http/download.h"

#include "collector/http/gzip.h"
#include "collector/http/request_state.h"
#include "shared/log.h"

enum {
	BLOCK_SIZE = 64 << 10
};

struct download {
	Workers *workers;
	struct MHD_Connection *connection;

	/* Whoever is making a piece has these. */
	struct reply_stream source;
	Veto *veto;
	Gzip *gzip;
	bool source_ended;

	/* The network thread has these. */
	GByteArray *sending;
	size_t sent;

	GMutex lock;
	GByteArray *next; /* the maker's until it is ready; empty after the last piece */
	enum {
		NEXT_IN_THE_MAKING,
		NEXT_READY,
		NEXT_FAILED,
	} next_state;
	bool suspended, abandoned;
};

static void download_free(void *data)
{
	struct download *download = data;
	if (download->source.release)
		download->source.release(download->source.context);
	veto_unref(download->veto);
	gzip_free(download->gzip);
	g_byte_array_unref(download->sending);
	g_byte_array_unref(download->next);
	g_mutex_clear(&download->lock);
	g_free(download);
}

static struct error *read_source(struct download *download, GByteArray *out)
{
	TRY(download->source.next(download->source.context, out));
	download->source_ended = out->len == 0;
	return veto_check(download->veto);
}

static struct error *make_piece(struct download *download, GByteArray *out)
{
	g_byte_array_set_size(out, 0);
	while (out->len == 0 && !download->source_ended) {
		if (!download->gzip)
			return read_source(download, out);
		g_autoptr(GByteArray) plain = g_byte_array_new();
		TRY(read_source(download, plain));
		gzip_append(download->gzip, span_of_array(plain), download->source_ended, out);
	}
	return NULL;
}

static void make_next(void *data)
{
	struct download *download = data;
	struct error *err = make_piece(download, download->next);

	g_mutex_lock(&download->lock);
	download->next_state = err ? NEXT_FAILED : NEXT_READY;
	bool abandoned = download->abandoned;
	if (download->suspended)
		workers_resume(download->workers, download->connection);
	download->suspended = false;
	g_mutex_unlock(&download->lock);

	log_as_warning(error_wrap(err, "cutting a download short"));
	if (abandoned)
		download_free(download);
}

/* Positive once there is more to send; else what libmicrohttpd should be told. */
static ssize_t advance(struct download *download)
{
	g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&download->lock);
	(void)locked;
	if (download->next_state == NEXT_IN_THE_MAKING) {
		if (!download->suspended)
			download->suspended =
				workers_suspend(download->workers, download->connection);
		return download->suspended ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
	}
	if (download->next_state == NEXT_FAILED)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (download->next->len == 0)
		return MHD_CONTENT_READER_END_OF_STREAM;

	GByteArray *spent = download->sending;
	download->sending = download->next;
	download->sent = 0;
	download->next = spent;
	download->next_state = NEXT_IN_THE_MAKING;
	workers_run(download->workers, LANE_DOWNLOAD, make_next, download);
	return 1;
}

static ssize_t on_read(void *data, uint64_t position, char *out, size_t room)
{
	struct download *download = data;
	if (download->sent == download->sending->len) {
		ssize_t outcome = advance(download);
		if (outcome <= 0)
			return outcome;
	}
	size_t size = MIN(room, download->sending->len - download->sent);
	memcpy(out, download->sending->data + download->sent, size);
	download->sent += size;
	return (ssize_t)size;
}

/* Releasing the source may be slow, so the network thread leaves it to a worker. */
static void on_done(void *data)
{
	struct download *download = data;
	g_mutex_lock(&download->lock);
	download->abandoned = true;
	bool idle = download->next_state != NEXT_IN_THE_MAKING;
	g_mutex_unlock(&download->lock);
	if (idle)
		workers_run(download->workers, LANE_DOWNLOAD, download_free, download);
}

static struct error *make_first_piece(struct download *download, Request *request)
{
	g_autoptr(GByteArray) plain = g_byte_array_new();
	TRY(read_source(download, plain));
	if (gzip_is_wanted(request_header(request, "Accept-Encoding"), span_of_array(plain))) {
		download->gzip = gzip_new();
		/* This yields at least the gzip header, and so does not look like the end. */
		gzip_append(download->gzip, span_of_array(plain), false, download->next);
		request_add_reply_header(request, "Content-Encoding", "gzip");
	} else {
		put_span(download->next, span_of_array(plain));
	}
	return NULL;
}

struct error *download_start(Workers *workers, Request *request, struct MHD_Response **response)
{
	struct download *download = g_new(struct download, 1);
	*download = (struct download){
		.workers = workers,
		.connection = request->connection,
		.source = request->stream,
		.veto = veto_ref(request->veto),
		.sending = g_byte_array_new(),
		.next = g_byte_array_new(),
		.next_state = NEXT_READY,
	};
	g_mutex_init(&download->lock);
	request->stream = (struct reply_stream){ 0 };

	struct error *err = make_first_piece(download, request);
	if (err) {
		download_free(download);
		return err;
	}
	uint64_t size = download->gzip ? 0 : download->source.size;
	*response = MHD_create_response_from_callback(size ?: MHD_SIZE_UNKNOWN, BLOCK_SIZE, on_read,
						      download, on_done);
	return NULL;
}
