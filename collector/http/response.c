#include "collector/http/response.h"

#include "collector/http/download.h"
#include "collector/http/gzip.h"
#include "collector/http/request_state.h"

enum {
	/* Two pieces of the usual size, and gzip's state. */
	STREAM_MEMORY = 1 << 20
};

static void release_bytes(void *bytes)
{
	g_bytes_unref(bytes);
}

static struct MHD_Response *whole_response(Request *request)
{
	GBytes *body = g_steal_pointer(&request->reply_body);
	if (gzip_is_wanted(request_header(request, "Accept-Encoding"), span_of_bytes(body))) {
		g_autoptr(Gzip) gzip = gzip_new();
		GByteArray *packed = g_byte_array_new();
		gzip_append(gzip, span_of_bytes(body), true, packed);
		g_bytes_unref(body);
		body = g_byte_array_free_to_bytes(packed);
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
	struct error *err = veto_check(request->veto);
	if (!err && !request->status)
		err = error_new(ERROR_FAILED, "the route gave no answer");
	if (!err && request->stream.next) {
		request->reply_memory = STREAM_MEMORY;
		err = download_start(workers, request, &request->response);
	}
	if (err)
		request_fail(request, err);
	if (request->reply_body)
		request->response = whole_response(request);

	GPtrArray *headers = request->reply_headers;
	for (unsigned i = 0; i < headers->len; i += 2)
		MHD_add_response_header(request->response, headers->pdata[i],
					headers->pdata[i + 1]);
	add_default_header(request->response, "Content-Type", request->content_type);
	add_default_header(request->response, "X-Content-Type-Options", "nosniff");
	add_default_header(request->response, "Cache-Control", "no-store");
	add_default_header(request->response, "Vary", "Accept-Encoding");
}
