#include "collector/http/body.h"

#include <inttypes.h>

#include "collector/http/request_private.h"
#include "collector/http/server_private.h"
#include "shared/files.h"

enum {
	MEMORY_MAX_MIB = 128,
	FILES_MAX = 64,
	/* The buffer grows with the bytes that arrive, because Content-Length may lie. */
	FIRST_ALLOCATION_MAX = 64 << 10,
	/* libmicrohttpd cannot reply in mid-body, so a body of unknown size is read to its end. */
	EXCESS_MAX = 1 << 30,
};

static uint64_t announced_size(const Request *request)
{
	const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
	return length ? g_ascii_strtoull(length, NULL, 10) : 0;
}

bool body_is_expected(const Request *request)
{
	return announced_size(request) ||
	       request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
}

static uint64_t size_limit(const Request *request)
{
	return request->route && request->route->max_body ? request->route->max_body
							  : ROUTE_DEFAULT_MAX_BODY;
}

/* Whether the body may grow by more bytes, to size. If not, the request is refused. */
static bool admit(struct body_buffers *buffers, Request *request, uint64_t size, uint64_t more)
{
	if (size > size_limit(request)) {
		g_autofree char *limit =
			g_format_size_full(size_limit(request), G_FORMAT_SIZE_IEC_UNITS);
		request_refuse(request, MHD_HTTP_CONTENT_TOO_LARGE, "limit",
			       "the body size is over this route's limit of %" PRIu64 " bytes (%s)",
			       size_limit(request), limit);
	} else if (request->route->kind != ROUTE_UPLOAD &&
		   buffers->memory + more > (uint64_t)MEMORY_MAX_MIB << 20) {
		request_refuse_as_busy(request, "the bodies in flight are at their limit of %d MiB",
				       MEMORY_MAX_MIB);
	} else if (request->route->quota) {
		request->route->quota->reserve(request->server->service, request, size,
					       &request->body_reservation);
	}
	return request->status == 0;
}

static void open_file(struct body_buffers *buffers, Request *request)
{
	if (buffers->files >= FILES_MAX) {
		request_refuse_as_busy(request, "the uploads in flight are at their limit of %d",
				       FILES_MAX);
		return;
	}
	struct error *err = file_create_scratch(buffers->directory, &request->body_fd);
	if (err)
		request_fail(request, error_wrap(err, "making room for the upload"));
	else
		buffers->files++;
}

void body_begin(struct body_buffers *buffers, Request *request)
{
	uint64_t size = announced_size(request);
	if (!admit(buffers, request, size, size))
		return;
	if (request->route->kind == ROUTE_UPLOAD)
		open_file(buffers, request);
	else
		request->body = g_byte_array_sized_new((unsigned)MIN(size, FIRST_ALLOCATION_MAX));
}

static void keep(struct body_buffers *buffers, Request *request, struct span data)
{
	if (request->body) {
		put_span(request->body, data);
		buffers->memory += data.size;
		return;
	}
	struct error *err = fd_write_all(request->body_fd, data, "the upload");
	if (err)
		request_fail(request, err);
}

bool body_append(struct body_buffers *buffers, Request *request, struct span data)
{
	request->body_received += data.size;
	if (!request->status && admit(buffers, request, request->body_received, data.size))
		keep(buffers, request, data);
	if (request->status)
		body_release(buffers, request);
	return request->body_received <= size_limit(request) + EXCESS_MAX;
}

void body_release(struct body_buffers *buffers, Request *request)
{
	if (request->body) {
		buffers->memory -= request->body->len;
		g_clear_pointer(&request->body, g_byte_array_unref);
	}
	if (request->body_fd >= 0) {
		close(request->body_fd);
		request->body_fd = -1;
		buffers->files--;
	}
	if (request->body_reservation)
		request->route->quota->release(g_steal_pointer(&request->body_reservation));
}
