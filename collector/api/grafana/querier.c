#include "collector/api/grafana/querier.h"

#include <microhttpd.h>

#include "collector/api/grafana/json_codec.h"
#include "collector/api/grafana/profile_type.h"
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "shared/units.h"

#define PROTO_TYPE "application/proto"
#define JSON_TYPE "application/json"

enum {
	/* The unpacked answer and its text, for each byte of the packed one. */
	JSON_MEMORY_PER_BYTE = 16
};

static const struct method {
	const char *name;
	const ProtobufCMessageDescriptor *message, *answer;
	call_handler *handler;
} methods[] = {
	{ "ProfileTypes", &querier__types_request__descriptor, &querier__types__descriptor,
	  call_profile_types },
	{ "LabelNames", &querier__names_request__descriptor, &querier__texts__descriptor,
	  call_label_names },
	{ "LabelValues", &querier__values_request__descriptor, &querier__texts__descriptor,
	  call_label_values },
	{ "SelectSeries", &querier__series_request__descriptor, &querier__series_list__descriptor,
	  call_select_series },
	{ "SelectMergeStacktraces", &querier__stacks_request__descriptor,
	  &querier__stacks__descriptor, call_select_stacks },
	{ "Series", &querier__label_sets_request__descriptor, &querier__label_sets__descriptor,
	  call_label_sets },
	{ "GetProfileStats", &querier__stats_request__descriptor, &querier__stats__descriptor,
	  call_stats },
	{ "Diff", &querier__diff_request__descriptor, &querier__stacks__descriptor, call_diff },
};

static struct error *select_type(struct selection *selection, const char *type)
{
	g_autofree char *event = NULL;

	TRY(profile_type_event(type, &event));
	if (selection->event && !g_str_equal(selection->event, event))
		return error_new(ERROR_USAGE, "a query takes one profile type, and has two");
	g_free(selection->event);
	selection->event = g_steal_pointer(&event);
	return NULL;
}

/* Grafana shows no warnings, so a name that cannot be a host's label is an error. */
struct error *call_check_label_name(const char *name)
{
	enum sample_key key = sample_key_find(name, KEY_OF_ANY);

	if (key != SAMPLE_KEY_NONE && !selector_knows_key(key))
		return error_new(
			ERROR_USAGE,
			"a selector cannot take '%s', which belongs to frames: search the flame graph",
			name);
	if (g_str_has_prefix(name, "__") && g_str_has_suffix(name, "__"))
		return error_new(
			ERROR_USAGE,
			"perfleet does not know '%.100s': of Pyroscope's own labels it has only " TYPE_LABEL,
			name);
	return NULL;
}

/* Grafana's editor puts the type into the selector, an empty one until the user has chosen. */
static struct error *take_term(void *selection, const struct selector_term *term)
{
	if (!g_str_equal(term->name, TYPE_LABEL))
		return call_check_label_name(term->name) ?: selection_add_term(selection, term);
	if (term->negated || term->is_regex)
		return error_new(ERROR_USAGE, TYPE_LABEL " takes only the operator =");
	return *term->value ? select_type(selection, term->value) : NULL;
}

static int64_t bound_ns(int64_t ms, int64_t unbounded)
{
	return ms ? CLAMP(ms, INT64_MIN / NS_PER_MS, INT64_MAX / NS_PER_MS) * NS_PER_MS : unbounded;
}

struct error *call_read_selection(const struct call *call, const struct call_selection *fields,
				  struct selection **out)
{
	g_autoptr(Selection) selection = NULL;

	/* The route takes no parameters, so this only attaches the scope and the deferred error. */
	TRY(parameters_read_selection(call->request, 0, &selection));
	selection->from_ns = bound_ns(fields->start_ms, INT64_MIN);
	selection->to_ns = bound_ns(fields->end_ms, INT64_MAX);
	if (selection->from_ns > selection->to_ns)
		return error_new(ERROR_USAGE, "the start is later than the end");
	if (fields->type)
		TRY(select_type(selection, fields->type));
	for (size_t i = 0; i < fields->selector_count; i++)
		TRY(selector_parse(fields->selectors[i], take_term, selection));
	*out = g_steal_pointer(&selection);
	return NULL;
}

struct error *call_open_query(const struct call *call, const struct call_selection *fields,
			      struct query **query)
{
	struct selection *selection = NULL;

	TRY(call_read_selection(call, fields, &selection));
	return query_open(service_query_context(call->service, call->request), selection, query);
}

void call_answer(const struct call *call, const ProtobufCMessage *part)
{
	size_t size = protobuf_c_message_get_packed_size(part);

	if (size)
		protobuf_c_message_pack(part, put_space(call->answer, size));
}

static const struct method *find_method(const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(methods); i++)
		if (g_str_equal(name, methods[i].name))
			return &methods[i];
	return NULL;
}

static bool header_is(const char *header, const char *expected)
{
	g_autofree char *value = g_strstrip(g_strndup(header, strcspn(header, ";")));

	return g_ascii_strcasecmp(value, expected) == 0;
}

/* In proto3, a zero or an empty value means the same as an absent field. */
static bool is_default(const ProtobufCMessageUnknownField *field)
{
	for (size_t i = 0; i < field->len; i++) {
		if (field->data[i])
			return false;
	}
	return true;
}

/* A newer Grafana's field may be a filter, and ignoring it would give a wrong answer. */
static struct error *check_fields(const struct method *method, const ProtobufCMessage *message)
{
	for (unsigned i = 0; i < message->n_unknown_fields; i++) {
		if (!is_default(&message->unknown_fields[i]))
			return error_new(
				ERROR_USAGE,
				"perfleet does not know field %u of %s, which may be a filter:"
				" remove the query's newer options, and select by labels",
				message->unknown_fields[i].tag, method->name);
	}
	return NULL;
}

static struct error *read_message(const struct method *method, struct span body, bool is_json,
				  ProtobufCMessage **message)
{
	if (is_json)
		return error_wrap(json_codec_read(method->message, body, message),
				  "the request for %s", method->name);
	*message = protobuf_c_message_unpack(method->message, NULL, body.size, body.data);
	if (!*message)
		return error_new(ERROR_INVALID, "the body is not a protobuf request for %s",
				 method->name);
	TRY(check_fields(method, *message));
	if (method->handler != call_diff)
		return NULL;

	const Querier__DiffRequest *sides = (const void *)*message;
	TRY(sides->left ? check_fields(method, &sides->left->base) : NULL);
	return sides->right ? check_fields(method, &sides->right->base) : NULL;
}

static struct error *reply_in_json(const struct call *call, const struct method *method)
{
	g_autoptr(Budget) budget =
		query_context_new_budget(service_query_context(call->service, call->request));

	TRY(budget_charge(budget, (int64_t)call->answer->len * JSON_MEMORY_PER_BYTE));
	request_reply(call->request, 200, JSON_TYPE,
		      json_codec_write(method->answer, span_of_array(call->answer)));
	return NULL;
}

static struct error *run(const struct method *method, struct service *service, Request *request,
			 bool is_json)
{
	g_autoptr(ProtobufCMessage) message = NULL;
	g_autoptr(GByteArray) answer = g_byte_array_new();

	TRY(read_message(method, request_body(request), is_json, &message));

	struct call call = { service, request, message, answer };
	TRY(method->handler(&call));
	if (is_json)
		return reply_in_json(&call, method);
	request_reply(request, 200, PROTO_TYPE,
		      g_byte_array_free_to_bytes(g_steal_pointer(&answer)));
	return NULL;
}

struct error *route_querier(struct service *service, Request *request)
{
	const struct method *method = find_method(request_path_part(request, 0));
	const char *type = request_header(request, "Content-Type") ?: "";

	if (!method)
		request_refuse(request, MHD_HTTP_NOT_IMPLEMENTED, "unimplemented",
			       "perfleet has no %.100s; it serves ProfileTypes, LabelNames,"
			       " LabelValues, Series, GetProfileStats, SelectSeries,"
			       " SelectMergeStacktraces and Diff",
			       request_path_part(request, 0));
	else if (!header_is(type, PROTO_TYPE) && !header_is(type, JSON_TYPE))
		request_refuse(request, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "invalid",
			       "the Content-Type must be " PROTO_TYPE " or " JSON_TYPE);
	else if (!header_is(request_header(request, "Content-Encoding") ?: "identity", "identity"))
		request_refuse(request, MHD_HTTP_NOT_IMPLEMENTED, "unimplemented",
			       "send the request without compression");
	else
		return run(method, service, request, header_is(type, JSON_TYPE));
	return NULL;
}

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
json_t *querier_error_body(const char *path, unsigned status, const char *message)
{
	if (!g_str_has_prefix(path, QUERIER_PREFIX))
		return NULL;
	return json_pack("{ssso}", "code", connect_code(status), "message", json_text(message));
}
