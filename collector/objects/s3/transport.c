#include "collector/objects/s3/transport_private.h"

#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdatomic.h>

#include "collector/objects/s3/http_private.h"
#include "collector/objects/s3/signature_private.h"
#include "shared/files.h"

enum {
	DOCUMENT_MAX = 8 << 20, /* a page of 1,000 keys of 1,024 bytes has less */
	HASH_STEP = 256 << 10,
	IDLE_CONNECTIONS_MAX = 32,
	SLOWEST_STORE_BYTES_PER_US = 8, /* a store may work on a large body before it answers */
	SHA256_SIZE = 32,
};

struct s3_transport {
	const S3Location *location;
	int64_t timeout_us;
	_Atomic int64_t clock_offset_us;
	atomic_bool cancelled;
	GMutex lock;
	GQueue idle; /* CURL handles, each with its connection, the latest used first */
};

struct transfer {
	S3Transport *transport;
	const struct s3_request *request;
	struct s3_reply *reply;
	uint64_t sent;
	size_t part;         /* that holds the byte at sent */
	uint64_t part_start; /* its position in the body */
	curl_off_t moved;
	int64_t moved_at_us;
	struct error *err;
};

void s3_reply_clear(struct s3_reply *reply)
{
	g_clear_pointer(&reply->body, g_byte_array_unref);
	g_free(reply->bucket_region);
	*reply = (struct s3_reply){ 0 };
}

static struct error *hash_file(gnutls_hash_hd_t hash, int fd, uint64_t size)
{
	g_autofree uint8_t *buffer = g_malloc(HASH_STEP);
	for (uint64_t at = 0; at < size; at += HASH_STEP) {
		size_t step = MIN(HASH_STEP, size - at);
		TRY(fd_read_at(fd, at, buffer, step, "a new object"));
		gnutls_hash(hash, buffer, step);
	}
	return NULL;
}

struct error *s3_request_hash(struct s3_request *request)
{
	gnutls_hash_hd_t hash;
	if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256) < 0)
		return error_new(ERROR_FAILED, "SHA-256 is not available");
	for (size_t i = 0; i < request->part_count; i++)
		gnutls_hash(hash, request->parts[i].data, request->parts[i].size);
	struct error *err = request->kind == OBJECT_PUT && !request->parts
				    ? hash_file(hash, request->fd, request->size)
				    : NULL;
	uint8_t digest[SHA256_SIZE];
	gnutls_hash_deinit(hash, digest);
	for (size_t i = 0; i < sizeof(digest); i++)
		g_snprintf(request->body_hash + 2 * i, 3, "%02x", digest[i]);
	return err;
}

S3Transport *s3_transport_new(const S3Location *location, int64_t timeout_us)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
	S3Transport *transport = g_new0(S3Transport, 1);
	transport->location = location;
	transport->timeout_us = timeout_us;
	g_mutex_init(&transport->lock);
	return transport;
}

void s3_transport_free(S3Transport *transport)
{
	g_queue_clear_full(&transport->idle, curl_easy_cleanup);
	g_mutex_clear(&transport->lock);
	g_free(transport);
	curl_global_cleanup();
}

void s3_transport_cancel(S3Transport *transport)
{
	transport->cancelled = true;
}

int64_t s3_transport_set_clock(S3Transport *transport, int64_t offset_us)
{
	return atomic_exchange(&transport->clock_offset_us, offset_us);
}

static CURL *handle_take(S3Transport *transport)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&transport->lock);
	return g_queue_pop_head(&transport->idle) ?: curl_easy_init();
}

static void handle_return(S3Transport *transport, CURL *curl)
{
	curl_easy_reset(curl);
	g_mutex_lock(&transport->lock);
	g_queue_push_head(&transport->idle, curl);
	CURL *surplus = transport->idle.length > IDLE_CONNECTIONS_MAX
				? g_queue_pop_tail(&transport->idle)
				: NULL;
	g_mutex_unlock(&transport->lock);
	curl_easy_cleanup(surplus);
}

static void copy_from_parts(struct transfer *transfer, char *out, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct span part = transfer->request->parts[transfer->part];
		size_t offset = transfer->sent + done - transfer->part_start;
		size_t step = MIN(size - done, part.size - offset);
		if (step)
			memcpy(out + done, part.data + offset, step);
		done += step;
		if (offset + step == part.size) {
			transfer->part++;
			transfer->part_start += part.size;
		}
	}
}

static size_t send_body(char *out, size_t unit, size_t count, void *data)
{
	struct transfer *transfer = data;
	const struct s3_request *request = transfer->request;
	size_t size = MIN(unit * count, request->size - transfer->sent);
	if (request->parts)
		copy_from_parts(transfer, out, size);
	else
		transfer->err = fd_read_at(request->fd, transfer->sent, out, size, "a new object");
	transfer->sent += size;
	return transfer->err ? CURL_READFUNC_ABORT : size;
}

/* libcurl starts again when it finds that the store had closed a kept connection. */
static int rewind_body(void *data, curl_off_t offset, int origin)
{
	struct transfer *transfer = data;
	transfer->sent = transfer->part = transfer->part_start = 0;
	return offset == 0 && origin == SEEK_SET ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_CANTSEEK;
}

static size_t receive_body(char *bytes, size_t unit, size_t count, void *data)
{
	struct transfer *transfer = data;
	GByteArray *body = transfer->reply->body;
	uint64_t range = transfer->request->kind == OBJECT_GET ? transfer->request->size : 0;
	if (body->len + count > MAX(range, DOCUMENT_MAX)) {
		transfer->err = error_new(ERROR_UNAVAILABLE, "its answer is larger than asked for");
		return 0;
	}
	g_byte_array_append(body, (const uint8_t *)bytes, count);
	return count;
}

static int watch_progress(void *data, curl_off_t to_receive, curl_off_t received,
			  curl_off_t to_send, curl_off_t sent)
{
	struct transfer *transfer = data;
	int64_t now_us = g_get_monotonic_time();
	if (received + sent != transfer->moved) {
		transfer->moved = received + sent;
		transfer->moved_at_us = now_us;
	}
	int64_t limit_us = transfer->transport->timeout_us +
			   (sent == to_send ? sent / SLOWEST_STORE_BYTES_PER_US : 0);
	if (!transfer->err && now_us - transfer->moved_at_us > limit_us)
		transfer->err = error_new(ERROR_UNAVAILABLE, "it was silent for %" PRId64 " s",
					  limit_us / G_USEC_PER_SEC);
	return transfer->err || transfer->transport->cancelled;
}

static struct curl_slist *make_headers(const S3Transport *transport,
				       const struct s3_request *request, const struct s3_keys *keys,
				       const char *url)
{
	const struct s3_signed_request to_sign = {
		.method = request->kind == OBJECT_PUT      ? "PUT"
			  : request->kind == OBJECT_DELETE ? "DELETE"
							   : "GET",
		.url = url,
		.body_hash = request->body_hash,
		.region = transport->location->region,
		.unix_seconds = (g_get_real_time() + transport->clock_offset_us) / G_USEC_PER_SEC,
	};
	g_auto(GStrv) lines = s3_signature_headers(&to_sign, keys);
	struct curl_slist *headers = NULL;
	for (char **line = lines; *line; line++)
		headers = curl_slist_append(headers, *line);
	/* S3 wants a Content-Type signed. This leaves out the one that libcurl would add. */
	return curl_slist_append(headers, "Content-Type:");
}

static void set_method(CURL *curl, struct transfer *transfer)
{
	const struct s3_request *request = transfer->request;
	if (request->kind == OBJECT_PUT) {
		/* Unlike CURLOPT_UPLOAD, this awaits no 100 Continue for a small body. */
		curl_easy_setopt(curl, CURLOPT_POST, 1L);
		curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "PUT");
		curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
		curl_easy_setopt(curl, CURLOPT_READFUNCTION, send_body);
		curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
		curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, rewind_body);
		curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
	} else if (request->kind == OBJECT_DELETE) {
		curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "DELETE");
	} else if (request->kind == OBJECT_GET) {
		g_autofree char *range = g_strdup_printf("%" PRIu64 "-%" PRIu64, request->position,
							 request->position + request->size - 1);
		curl_easy_setopt(curl, CURLOPT_RANGE, range);
	}
}

static void set_connection(CURL *curl, struct transfer *transfer, const char *url)
{
	s3_http_configure(curl, url, transfer->transport->location->ca_path);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch_progress);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
}

/* "bytes FIRST-LAST/SIZE" */
static bool read_range(const char *value, struct s3_reply *reply)
{
	g_auto(GStrv) words = g_strsplit_set(value ?: "", " -/", 5);
	return g_strv_length(words) == 4 &&
	       g_ascii_string_to_unsigned(words[1], 10, 0, INT64_MAX, &reply->range_start, NULL) &&
	       g_ascii_string_to_unsigned(words[3], 10, 0, INT64_MAX, &reply->object_size, NULL);
}

static void read_headers(CURL *curl, struct s3_reply *reply)
{
	curl_off_t seconds = 0;
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
	curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
	reply->retry_after_us = CLAMP(seconds, 0, G_MAXINT32) * G_USEC_PER_SEC;
	reply->has_date = s3_http_read_clock(curl, &reply->clock_offset_us);
	reply->has_etag = s3_http_header(curl, "ETag") != NULL;
	reply->has_range = read_range(s3_http_header(curl, "Content-Range"), reply);
	reply->bucket_region = g_strdup(s3_http_header(curl, "x-amz-bucket-region"));
}

struct error *s3_transport_send(S3Transport *transport, const struct s3_request *request,
				const struct s3_keys *keys, struct s3_reply *reply)
{
	s3_reply_clear(reply);
	reply->body = g_byte_array_new();
	CURL *curl = handle_take(transport);
	if (!curl)
		return error_new(ERROR_FAILED, "libcurl cannot start a request");

	g_autofree char *url = g_strconcat(transport->location->bucket_url, request->target, NULL);
	struct transfer transfer = { transport, request, reply,
				     .moved_at_us = g_get_monotonic_time() };
	struct curl_slist *headers = make_headers(transport, request, keys, url);
	char reason[CURL_ERROR_SIZE] = "";
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
	set_connection(curl, &transfer, url);
	set_method(curl, &transfer);
	CURLcode code = curl_easy_perform(curl);
	if (code == CURLE_OK)
		read_headers(curl, reply);
	handle_return(transport, curl);
	curl_slist_free_all(headers);

	if (transfer.err || code == CURLE_OK)
		return transfer.err;
	return s3_http_error(code, reason);
}
