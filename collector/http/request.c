#include "collector/http/request_state.h"

#include "collector/query/pattern.h"

static void argument_clear(void *data)
{
	struct argument *argument = data;
	g_free(argument->name);
	g_free(argument->value);
}

static enum MHD_Result add_argument(void *context, enum MHD_ValueKind kind, const char *name,
				    size_t name_size, const char *value, size_t value_size)
{
	Request *request = context;
	if (strlen(name) != name_size || (value && strlen(value) != value_size)) {
		request_fail(request, error_new(ERROR_USAGE, "%s: holds a NUL byte", name));
		return MHD_NO;
	}
	if (name_size || value_size) {
		struct argument argument = { g_strdup(name), g_strdup(value ? value : "") };
		g_array_append_val(request->arguments, argument);
	}
	return MHD_YES;
}

Request *request_new(struct MHD_Connection *connection, const char *method, const char *path)
{
	Request *request = g_new(Request, 1);
	*request = (Request){
		.connection = connection,
		.method = method,
		.path = path,
		.arguments = g_array_new(false, false, sizeof(struct argument)),
		.veto = veto_new(),
		.path_parts = g_ptr_array_new_with_free_func(g_free),
		.body_fd = -1,
		.reply_headers = g_ptr_array_new_with_free_func(g_free),
		.holders = 1,
	};
	g_array_set_clear_func(request->arguments, argument_clear);
	MHD_get_connection_values_n(connection, MHD_GET_ARGUMENT_KIND, add_argument, request);
	return request;
}

static void drop_reply(Request *request)
{
	g_clear_pointer(&request->content_type, g_free);
	g_clear_pointer(&request->reply_body, g_bytes_unref);
	if (request->stream.release)
		request->stream.release(request->stream.context);
	request->stream = (struct reply_stream){ 0 };
}

void request_free(Request *request)
{
	drop_reply(request);
	g_clear_pointer(&request->response, MHD_destroy_response);
	g_ptr_array_unref(request->reply_headers);
	g_strfreev(request->bound_hosts);
	g_ptr_array_unref(request->path_parts);
	veto_unref(request->veto);
	g_array_unref(request->arguments);
	g_free(request);
}

static bool gives(const struct argument *argument, const char *name)
{
	return *argument->value && strcmp(argument->name, name) == 0;
}

const char *request_argument(const Request *request, const char *name)
{
	for (unsigned i = 0; i < request->arguments->len; i++) {
		struct argument *argument = &g_array_index(request->arguments, struct argument, i);
		if (gives(argument, name))
			return argument->value;
	}
	return NULL;
}

GPtrArray *request_arguments(const Request *request, const char *name)
{
	GPtrArray *values = g_ptr_array_new();
	for (unsigned i = 0; i < request->arguments->len; i++) {
		struct argument *argument = &g_array_index(request->arguments, struct argument, i);
		if (gives(argument, name))
			g_ptr_array_add(values, argument->value);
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

int64_t request_received_ns(const Request *request)
{
	return request->received_ns;
}

int64_t request_pause_ns(const Request *request)
{
	return request->pause_ns;
}

Veto *request_veto(const Request *request)
{
	return request->veto;
}

struct error *request_check_host(const Request *request, const char *host)
{
	if (!request->bound_hosts)
		return NULL;
	for (char **glob = request->bound_hosts; *glob; glob++)
		if (glob_matches(*glob, host))
			return NULL;
	return error_new(ERROR_DENIED, "this token is tied to other hosts than '%s'", host);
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
		veto_cast(request->veto, error_new(ERROR_FAILED, "the answer is not valid JSON"));
	json_decref(body);
	g_string_append_c(text, '\n');
	request_reply(request, status, "application/json", g_string_free_to_bytes(text));
}

void request_reply_stream(Request *request, const struct reply_stream *stream)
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

void request_defer(Request *request)
{
	g_atomic_int_inc(&request->holders);
}

void request_finish(Request *request, struct error *err)
{
	request->fault = err;
	request_let_go(request);
}

void request_let_go(Request *request)
{
	if (g_atomic_int_dec_and_test(&request->holders))
		request->on_finished(request);
}
