#include "collector/pyroscope/route.h"

#include "collector/http/request_state.h"
#include "collector/pyroscope/calls.h"

#define PROTO_TYPE "application/proto"

static const struct method {
	const char *name;
	const ProtobufCMessageDescriptor *message;
	call_handler *handler;
} methods[] = {
	{ "ProfileTypes", &querier__types_request__descriptor, call_profile_types },
	{ "LabelNames", &querier__names_request__descriptor, call_label_names },
	{ "LabelValues", &querier__values_request__descriptor, call_label_values },
	{ "SelectSeries", &querier__series_request__descriptor, call_select_series },
	{ "SelectMergeStacktraces", &querier__stacks_request__descriptor, call_select_stacks },
};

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

/* In proto3, a zero or an empty value says what an absent field says. */
static bool is_default(const ProtobufCMessageUnknownField *field)
{
	for (size_t i = 0; i < field->len; i++) {
		if (field->data[i])
			return false;
	}
	return true;
}

/* A newer Grafana's field may be a filter, and an answer without it would pass for filtered. */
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

static struct error *run(const struct method *method, struct service *service, Request *request)
{
	struct span body = request_body(request);
	ProtobufCMessage *message =
		protobuf_c_message_unpack(method->message, NULL, body.size, body.data);

	if (!message)
		return error_new(ERROR_INVALID, "the body is not a protobuf request for %s",
				 method->name);

	g_autoptr(GByteArray) answer = g_byte_array_new();
	struct call call = { service, request, message, answer };
	struct error *err = check_fields(method, message) ?: method->handler(&call);
	protobuf_c_message_free_unpacked(message, NULL);
	TRY(err);
	request_reply(request, 200, PROTO_TYPE,
		      g_byte_array_free_to_bytes(g_steal_pointer(&answer)));
	return NULL;
}

struct error *route_querier(struct service *service, Request *request)
{
	const struct method *method = find_method(request_path_part(request, 0));

	if (!method)
		request_refuse(request, MHD_HTTP_NOT_IMPLEMENTED, "unimplemented",
			       "perfleet has no %.100s; it serves ProfileTypes, LabelNames,"
			       " LabelValues, SelectSeries and SelectMergeStacktraces",
			       request_path_part(request, 0));
	else if (!header_is(request_header(request, "Content-Type") ?: "", PROTO_TYPE))
		request_refuse(request, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "invalid",
			       "the Content-Type must be " PROTO_TYPE);
	else if (!header_is(request_header(request, "Content-Encoding") ?: "identity", "identity"))
		request_refuse(request, MHD_HTTP_NOT_IMPLEMENTED, "unimplemented",
			       "send the request without compression");
	else
		return run(method, service, request);
	return NULL;
}
