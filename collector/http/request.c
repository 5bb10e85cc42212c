#include "collector/http/request_private.h"

#include <netdb.h>

#include "collector/http/server_private.h"
#include "collector/query/pattern.h"
#include "shared/log.h"

enum {
	LOG_INTERVAL_SECONDS = 10
};

static const struct error_status {
	unsigned status;
	const char *code;
} error_statuses[] = {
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

static void parameter_clear(void *data)
{
	struct parameter *parameter = data;
	g_free(parameter->name);
	g_free(parameter->value);
}

static enum MHD_Result add_parameter(void *context, enum MHD_ValueKind kind, const char *name,
				     size_t name_size, const char *value, size_t value_size)
{
	Request *request = context;
	if (strlen(name) != name_size || (value && strlen(value) != value_size)) {
		request_fail(request, error_new(ERROR_USAGE, "%s: holds a NUL byte", name));
		return MHD_NO;
	}
	if (name_size || value_size) {
		struct parameter parameter = { g_strdup(name), g_strdup(value ? value : "") };
		g_array_append_val(request->parameters, parameter);
	}
	return MHD_YES;
}

Request *request_new(HttpServer *server, struct MHD_Connection *connection, const char *method,
		     const char *path)
{
	Request *request = g_new(Request, 1);
	*request = (Request){
		.server = server,
		.connection = connection,
		.method = method,
		.path = path,
		.parameters = g_array_new(false, false, sizeof(struct parameter)),
		.deferred_error = deferred_error_new(),
		.path_parts = g_ptr_array_new_with_free_func(g_free),
		.body_fd = -1,
		.reply_headers = g_ptr_array_new_with_free_func(g_free),
		.holders = 1,
	};
	g_array_set_clear_func(request->parameters, parameter_clear);
	MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, add_parameter, request);
	return request;
}

static void drop_reply(Request *request)
{
	g_clear_pointer(&request->content_type, g_free);
	g_clear_pointer(&request->reply_body, g_bytes_unref);
	g_clear_pointer(&request->stream_start, g_byte_array_unref);
	if (request->stream.release)
		request->stream.release(request->stream.context);
	request->stream = (struct byte_stream){ 0 };
}

void request_reset(Request *request)
{
	drop_reply(request);
	request->status = 0;
	g_ptr_array_set_size(request->reply_headers, 0);
	deferred_error_unref(request->deferred_error);
	request->deferred_error = deferred_error_new();
}

void request_free(Request *request)
{
	drop_reply(request);
	g_clear_pointer(&request->response, MHD_destroy_response);
	ticket_unref(request->ticket);
	g_ptr_array_unref(request->reply_headers);
	g_strfreev(request->token_hosts);
	g_free(request->token_name);
	g_free(request->scope);
	g_free(request->peer_address);
	g_ptr_array_unref(request->path_parts);
	deferred_error_unref(request->deferred_error);
	g_array_unref(request->parameters);
	g_free(request);
}

static bool has_value_for(const struct parameter *parameter, const char *name)
{
	return *parameter->value && strcmp(parameter->name, name) == 0;
}

const char *request_parameter(const Request *request, const char *name)
{
	for (unsigned i = 0; i < request->parameters->len; i++) {
		struct parameter *parameter =
			&g_array_index(request->parameters, struct parameter, i);
		if (has_value_for(parameter, name))
			return parameter->value;
	}
	return NULL;
}

GPtrArray *request_parameters(const Request *request, const char *name)
{
	GPtrArray *values = g_ptr_array_new();
	for (unsigned i = 0; i < request->parameters->len; i++) {
		struct parameter *parameter =
			&g_array_index(request->parameters, struct parameter, i);
		if (has_value_for(parameter, name))
			g_ptr_array_add(values, parameter->value);
	}
	return values;
}

const char *request_header(const Request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_path_part(const Request *request, unsigned index)
{
	return index < request->path_parts->len ? request->path_parts->pdata[index] : NULL;
}

struct span request_body(const Request *request)
{
	return request->body ? span_of_array(request->body) : (struct span){ 0 };
}

int request_body_fd(const Request *request)
{
	return request->body_fd;
}

void *request_body_reservation(const Request *request)
{
	return request->body_reservation;
}

int64_t request_received_ns(const Request *request)
{
	return request->received_ns;
}

int64_t request_idle_ns(const Request *request)
{
	return request->idle_ns;
}

DeferredError *request_deferred_error(const Request *request)
{
	return request->deferred_error;
}

Ticket *request_ticket(const Request *request)
{
	return request->ticket;
}

const char *const *request_token_hosts(const Request *request)
{
	return (const char *const *)request->token_hosts;
}

bool request_token_allows_host(const Request *request, const char *host)
{
	char **globs = request->token_hosts;

	if (!globs)
		return true;
	while (*globs && !glob_matches(*globs, host))
		globs++;
	return *globs != NULL;
}

const char *request_peer_address(Request *request)
{
	const struct sockaddr *peer =
		MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
			->client_addr;
	socklen_t size = peer->sa_family == AF_INET ? sizeof(struct sockaddr_in)
						    : sizeof(struct sockaddr_in6);
	char text[NI_MAXHOST];

	if (!request->peer_address &&
	    getnameinfo(peer, size, text, sizeof(text), NULL, 0, NI_NUMERICHOST) == 0)
		request->peer_address = g_strdup(text);
	return request->peer_address;
}

const char *request_token_name(const Request *request)
{
	return request->token_name;
}

const char *request_scope(const Request *request)
{
	return request->scope;
}

void request_add_reply_header(Request *request, const char *name, const char *value)
{
	g_ptr_array_add(request->reply_headers, g_strdup(name));
	g_ptr_array_add(request->reply_headers, g_strdelimit(g_strdup(value), "\r\n", ' '));
}

void request_reply(Request *request, unsigned status, const char *content_type, GBytes *body)
{
	drop_reply(request);
	request->status = status;
	request->content_type = g_strdup(content_type);
	request->reply_body = body ? body : g_bytes_new(NULL, 0);
}

static int append_json(const char *text, size_t size, void *out)
{
	g_string_append_len(out, text, (gssize)size);
	return 0;
}

void request_reply_json(Request *request, unsigned status, json_t *body)
{
	GString *text = g_string_new(NULL);
	if (json_dump_callback(body, append_json, text, JSON_COMPACT) < 0)
		deferred_error_set(request->deferred_error,
				   error_new(ERROR_FAILED, "the answer is not valid JSON"));
	json_decref(body);
	g_string_append_c(text, '\n');
	request_reply(request, status, "application/json", g_string_free_to_bytes(text));
}

static json_t *error_body(const Request *request, struct error_status kind, const char *message)
{
	const struct http_api *api = request->server->options.api;
	json_t *body =
		api->error_body ? api->error_body(request->path, kind.status, message) : NULL;

	return body
		       ?: json_pack("{s{ssso}}", "error", "code", kind.code, "message",
				    json_text(message));
}

static void reply_error(Request *request, struct error_status kind, const char *message)
{
	g_ptr_array_set_size(request->reply_headers, 0);
	request_reply_json(request, kind.status, error_body(request, kind, message));
	if (kind.status == MHD_HTTP_INSUFFICIENT_STORAGE)
		request_add_reply_header(request, "Retry-After", "5");
	else if (kind.status == MHD_HTTP_TOO_MANY_REQUESTS ||
		 kind.status == MHD_HTTP_SERVICE_UNAVAILABLE)
		request_add_reply_header(request, "Retry-After", "1");
}

void request_refuse(Request *request, unsigned status, const char *code, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *message = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	reply_error(request, (struct error_status){ status, code }, message);
}

void request_refuse_as_stopping(Request *request)
{
	request_refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE, "unavailable",
		       "the collector is shutting down");
}

/* A full disk fails every upload of a fleet, so the log is rate-limited for each error code. */
static void log_failure(const Request *request, const struct error *err)
{
	static int quiet_until[G_N_ELEMENTS(error_statuses)];
	int now = (int)(g_get_monotonic_time() / G_USEC_PER_SEC);
	int until = g_atomic_int_get(&quiet_until[err->code]);
	if (now >= until && g_atomic_int_compare_and_exchange(&quiet_until[err->code], until,
							      now + LOG_INTERVAL_SECONDS))
		log_warning("%s %s: %s", request->method,
			    request->route ? request->route->path : "", err->message);
}

void request_fail(Request *request, struct error *err)
{
	struct error_status kind = error_statuses[err->code];
	/* A failed system call is not the client's fault, and a 4xx stops an agent's retries. */
	if (err->errnum && kind.status < MHD_HTTP_INTERNAL_SERVER_ERROR)
		kind = error_statuses[ERROR_FAILED];
	else if (err->code == ERROR_LIMIT && strcmp(request->method, "PUT") == 0)
		kind.status = MHD_HTTP_CONTENT_TOO_LARGE;

	/* The cause of our own failure may name a path, a database or a bucket. */
	bool is_ours = kind.status >= MHD_HTTP_INTERNAL_SERVER_ERROR;
	if (is_ours)
		log_failure(request, err);
	reply_error(
		request, kind,
		is_ours && request->hide_causes
			? "the collector is failing; its log has the cause, and so has the answer to a read token without a selector"
			: err->message);
	error_free(err);
}

void request_reply_stream(Request *request, const struct byte_stream *stream)
{
	drop_reply(request);
	request->status = MHD_HTTP_OK;
	request->content_type = g_strdup(stream->content_type);
	request->stream = *stream;
	if (stream->file_name) {
		g_autofree char *name =
			g_strcanon(g_strdup(stream->file_name),
				   G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-", '_');
		g_autofree char *value = g_strdup_printf("attachment; filename=\"%s\"", name);
		request_add_reply_header(request, "Content-Disposition", value);
	}
}

void request_reply_json_stream(Request *request, JsonWriter *writer)
{
	const struct byte_stream stream = json_writer_to_stream(writer, NULL);

	request_reply_stream(request, &stream);
}

void request_defer(Request *request)
{
	g_atomic_int_inc(&request->holders);
}

void request_finish(Request *request, struct error *err)
{
	request->finish_error = err;
	request_drop_holder(request);
}

void request_drop_holder(Request *request)
{
	if (g_atomic_int_dec_and_test(&request->holders))
		request->on_finished(request);
}
