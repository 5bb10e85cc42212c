/* The API's error answers. */
#include "collector/http/request_state.h"
#include "shared/log.h"

enum {
	LOG_INTERVAL_SECONDS = 10
};

static const struct refusal {
	unsigned status;
	const char *code;
} refusals[] = {
	[ERROR_FAILED] = { MHD_HTTP_INTERNAL_SERVER_ERROR, "internal" },
	[ERROR_USAGE] = { MHD_HTTP_BAD_REQUEST, "bad_request" },
	[ERROR_INVALID] = { MHD_HTTP_BAD_REQUEST, "invalid" },
	[ERROR_LIMIT] = { MHD_HTTP_UNPROCESSABLE_CONTENT, "limit" },
	[ERROR_NOT_FOUND] = { MHD_HTTP_NOT_FOUND, "not_found" },
	[ERROR_CONFLICT] = { MHD_HTTP_CONFLICT, "conflict" },
	[ERROR_DENIED] = { MHD_HTTP_FORBIDDEN, "forbidden" },
	[ERROR_NO_SPACE] = { MHD_HTTP_INSUFFICIENT_STORAGE, "no_space" },
	[ERROR_UNAVAILABLE] = { MHD_HTTP_SERVICE_UNAVAILABLE, "unavailable" },
	[ERROR_DAMAGED] = { MHD_HTTP_INTERNAL_SERVER_ERROR, "damaged" },
};

static const char *connect_code(unsigned status)
{
	switch (status) {
	case MHD_HTTP_UNAUTHORIZED:
		return "unauthenticated";
	case MHD_HTTP_FORBIDDEN:
		return "permission_denied";
	case MHD_HTTP_CONTENT_TOO_LARGE:
	case MHD_HTTP_UNPROCESSABLE_CONTENT:
	case MHD_HTTP_TOO_MANY_REQUESTS:
		return "resource_exhausted";
	case MHD_HTTP_NOT_IMPLEMENTED:
		return "unimplemented";
	case MHD_HTTP_SERVICE_UNAVAILABLE:
		return "unavailable";
	default:
		return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_argument" : "internal";
	}
}

/* Grafana shows a message only if it comes in the form of the Connect protocol. */
static json_t *refusal_json(const Request *request, struct refusal refusal, const char *message)
{
	bool connect = g_str_has_prefix(request->path, CONNECT_PREFIX);
	json_t *error =
		json_pack("{ssso}", "code", connect ? connect_code(refusal.status) : refusal.code,
			  "message", json_text(message));
	return connect ? error : json_pack("{so}", "error", error);
}

static void refuse(Request *request, struct refusal refusal, const char *message)
{
	g_ptr_array_set_size(request->reply_headers, 0);
	request_reply_json(request, refusal.status, refusal_json(request, refusal, message));
	if (refusal.status == MHD_HTTP_INSUFFICIENT_STORAGE)
		request_add_reply_header(request, "Retry-After", "5");
	else if (refusal.status == MHD_HTTP_TOO_MANY_REQUESTS ||
		 refusal.status == MHD_HTTP_SERVICE_UNAVAILABLE)
		request_add_reply_header(request, "Retry-After", "1");
}

void request_refuse(Request *request, unsigned status, const char *code, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *message = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	refuse(request, (struct refusal){ status, code }, message);
}

/* A full disk fails every upload of a fleet. One line now and then says as much. */
static void log_failure(const Request *request, const struct error *err)
{
	static int quiet_until[G_N_ELEMENTS(refusals)];
	int now = (int)(g_get_monotonic_time() / G_USEC_PER_SEC);
	int until = g_atomic_int_get(&quiet_until[err->code]);
	if (now >= until && g_atomic_int_compare_and_exchange(&quiet_until[err->code], until,
							      now + LOG_INTERVAL_SECONDS))
		log_warning("%s %s: %s", request->method,
			    request->route ? request->route->path : "", err->message);
}

void request_fail(Request *request, struct error *err)
{
	struct refusal refusal = refusals[err->code];
	/* A failed system call is never the client's fault, and a 4xx tells an agent not to retry.
	 */
	if (err->errnum && refusal.status < MHD_HTTP_INTERNAL_SERVER_ERROR)
		refusal = refusals[ERROR_FAILED];
	else if (err->code == ERROR_LIMIT && strcmp(request->method, "PUT") == 0)
		refusal.status = MHD_HTTP_CONTENT_TOO_LARGE;

	/* The cause of our own failure may name a path, a database or a bucket. */
	bool is_ours = refusal.status >= MHD_HTTP_INTERNAL_SERVER_ERROR;
	if (is_ours)
		log_failure(request, err);
	refuse(request, refusal,
	       is_ours && request->from_stranger
		       ? "the collector is failing; its log has the cause, and so has the answer to a read token"
		       : err->message);
	error_free(err);
}
