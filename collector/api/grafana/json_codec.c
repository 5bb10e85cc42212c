#include "collector/api/grafana/json_codec.h"

#include <inttypes.h>

#include "shared/json_writer.h"

/* Pyroscope's names for the fields that querier.proto calls otherwise. */
static const struct {
	const char *message; /* NULL for any */
	const char *ours, *theirs;
} renamed[] = {
	{ NULL, "selectors", "matchers" },
	{ NULL, "selector", "label_selector" },
	{ NULL, "type", "profile_typeID" },
	{ NULL, "stack_selector", "stack_trace_selector" },
	{ "SeriesRequest", "step_seconds", "step" },
	{ "StacksRequest", "profile_ids", "profile_id_selector" },
	{ "StacksRequest", "trace_ids", "trace_id_selector" },
	{ "StacksRequest", "span_ids", "span_selector" },
	{ "Types", "types", "profile_types" },
	{ "Type", "id", "ID" },
	{ "Texts", "texts", "names" },
	{ "Point", "time", "timestamp" },
	{ "Stacks", "graph", "flamegraph" },
	{ "Level", "numbers", "values" },
};

/* The values of enums that perfleet takes. querier.proto has those fields as numbers. */
static const struct {
	const char *name;
	int number;
} enum_values[] = {
	{ "PROFILE_FORMAT_UNSPECIFIED", 0 },
	{ "PROFILE_FORMAT_FLAMEGRAPH", 1 },
	{ "TIME_SERIES_AGGREGATION_TYPE_SUM", 0 },
	{ "EXEMPLAR_TYPE_UNSPECIFIED", 0 },
	{ "EXEMPLAR_TYPE_NONE", 0 },
	{ "EXEMPLAR_TYPE_INDIVIDUAL", 0 },
	{ "EXEMPLAR_TYPE_SPAN", 0 },
};

static const char *public_name(const ProtobufCMessageDescriptor *type,
			       const ProtobufCFieldDescriptor *field)
{
	for (size_t i = 0; i < G_N_ELEMENTS(renamed); i++) {
		if (g_str_equal(renamed[i].ours, field->name) &&
		    g_str_equal(renamed[i].message ?: type->short_name, type->short_name))
			return renamed[i].theirs;
	}
	return field->name;
}

static char *camel_case(const char *name)
{
	GString *camel = g_string_new("");

	for (const char *at = name; *at; at++) {
		if (*at != '_')
			g_string_append_c(camel,
					  at > name && at[-1] == '_' ? g_ascii_toupper(*at) : *at);
	}
	return g_string_free(camel, false);
}

static const ProtobufCFieldDescriptor *find_field(const ProtobufCMessageDescriptor *type,
						  const char *key)
{
	for (unsigned i = 0; i < type->n_fields; i++) {
		const char *name = public_name(type, &type->fields[i]);
		g_autofree char *camel = camel_case(name);

		if (g_str_equal(key, name) || g_str_equal(key, camel))
			return &type->fields[i];
	}
	return NULL;
}

static bool is_default(json_t *value)
{
	if (json_is_string(value))
		return json_string_length(value) == 0;
	return !json_is_true(value) && json_number_value(value) == 0 &&
	       json_array_size(value) == 0 && json_object_size(value) == 0;
}

static bool read_integer(json_t *value, int64_t min, int64_t max, int64_t *number)
{
	const char *text = json_string_value(value);

	for (size_t i = 0; text && i < G_N_ELEMENTS(enum_values); i++) {
		if (max == INT32_MAX && g_str_equal(text, enum_values[i].name)) {
			*number = enum_values[i].number;
			return true;
		}
	}
	if (text)
		return g_ascii_string_to_signed(text, 10, min, max, number, NULL);
	*number = json_integer_value(value);
	return json_is_integer(value) && *number >= min && *number <= max;
}

/* protobuf-c frees with free(), which is also what GLib's allocations need. */
static bool read_scalar(const ProtobufCFieldDescriptor *field, json_t *value, void *member)
{
	int64_t number = 0;

	switch (field->type) {
	case PROTOBUF_C_TYPE_STRING:
		if (json_is_string(value))
			*(char **)member = g_strdup(json_string_value(value));
		return json_is_string(value);
	case PROTOBUF_C_TYPE_DOUBLE:
		*(double *)member = json_number_value(value);
		return json_is_number(value);
	case PROTOBUF_C_TYPE_INT64:
		return read_integer(value, INT64_MIN, INT64_MAX, member);
	case PROTOBUF_C_TYPE_INT32:
		if (!read_integer(value, INT32_MIN, INT32_MAX, &number))
			return false;
		*(int32_t *)member = (int32_t)number;
		return true;
	default:
		return false;
	}
}

/* Requests repeat only strings. */
static bool read_strings(const ProtobufCFieldDescriptor *field, json_t *array, char *message)
{
	size_t *count = (void *)(message + field->quantifier_offset);
	char **strings = g_new0(char *, json_array_size(array));

	*(char ***)(void *)(message + field->offset) = strings;
	for (; *count < json_array_size(array); ++*count) {
		if (!read_scalar(field, json_array_get(array, *count), &strings[*count]))
			return false;
	}
	return json_is_array(array);
}

/* No request contains its own type, so this ends two levels down. */
static struct error *read_object(const ProtobufCMessageDescriptor *type, json_t *object,
				 ProtobufCMessage **out)
{
	char *message = g_malloc(type->sizeof_message);
	uint64_t seen = 0;
	const char *key;
	json_t *value;

	protobuf_c_message_init(type, *out = (void *)message);
	if (!json_is_object(object))
		return error_new(ERROR_INVALID, "it is no JSON object");
	json_object_foreach(object, key, value) {
		const ProtobufCFieldDescriptor *field = find_field(type, key);

		if (is_default(value))
			continue;
		if (!field)
			return error_new(ERROR_USAGE,
					 "perfleet does not know '%.100s', which may be a filter:"
					 " remove the query's newer options, and select by labels",
					 key);
		if (seen >> (field - type->fields) & 1)
			return error_new(ERROR_INVALID, "it has %s twice", key);
		seen |= UINT64_C(1) << (field - type->fields);
		if (field->type == PROTOBUF_C_TYPE_MESSAGE)
			TRY(error_wrap(read_object(field->descriptor, value,
						   (void *)(message + field->offset)),
				       "%s", key));
		else if (field->label == PROTOBUF_C_LABEL_REPEATED
				 ? !read_strings(field, value, message)
				 : !read_scalar(field, value, message + field->offset))
			return error_new(ERROR_INVALID, "perfleet cannot take this value of %s",
					 key);
	}
	return NULL;
}

struct error *json_codec_read(const ProtobufCMessageDescriptor *type, struct span text,
			      ProtobufCMessage **out)
{
	g_autoptr(ProtobufCMessage) message = NULL;
	json_error_t problem;
	g_autoptr(json_t) object =
		json_loadb((const char *)text.data ?: "", text.size, 0, &problem);

	if (!object)
		return error_new(ERROR_INVALID, "it is no JSON: %s", problem.text);
	TRY(read_object(type, object, &message));
	*out = g_steal_pointer(&message);
	return NULL;
}

/* Answers have only these types. JSON has integers of 64 bits as strings. */
static json_t *scalar_json(const ProtobufCFieldDescriptor *field, const void *member)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_STRING:
		return json_text(*(char *const *)member);
	case PROTOBUF_C_TYPE_BOOL:
		return json_boolean(*(const protobuf_c_boolean *)member);
	case PROTOBUF_C_TYPE_DOUBLE:
		return json_real(*(const double *)member);
	case PROTOBUF_C_TYPE_INT64:
		return json_sprintf("%" PRId64, *(const int64_t *)member);
	default:
		return json_sprintf("%" PRIu64, *(const uint64_t *)member);
	}
}

static void write_object(JsonWriter *out, const char *key, const ProtobufCMessage *message);

static void write_value(JsonWriter *out, const char *key, const ProtobufCFieldDescriptor *field,
			const void *member)
{
	if (field->type != PROTOBUF_C_TYPE_MESSAGE)
		json_writer_value(out, key, scalar_json(field, member));
	else if (*(ProtobufCMessage *const *)member)
		write_object(out, key, *(ProtobufCMessage *const *)member);
}

static void write_object(JsonWriter *out, const char *key, const ProtobufCMessage *message)
{
	const ProtobufCMessageDescriptor *type = message->descriptor;

	json_writer_begin_object(out, key, NULL);
	for (const ProtobufCFieldDescriptor *field = type->fields;
	     field < type->fields + type->n_fields; field++) {
		g_autofree char *name = camel_case(public_name(type, field));
		const void *member = (const char *)message + field->offset;

		if (field->type == PROTOBUF_C_TYPE_UINT64 &&
		    field->label != PROTOBUF_C_LABEL_REPEATED && *(const uint64_t *)member == 0)
			continue;
		if (field->label != PROTOBUF_C_LABEL_REPEATED) {
			write_value(out, name, field, member);
			continue;
		}

		/* Answers repeat only pointers and numbers of 64 bits. */
		G_STATIC_ASSERT(sizeof(void *) == sizeof(uint64_t));
		const size_t *count =
			(const void *)((const char *)message + field->quantifier_offset);
		json_writer_begin_array(out, name);
		for (size_t i = 0; i < *count; i++)
			write_value(out, NULL, field, *(const uint64_t *const *)member + i);
		json_writer_end_array(out);
	}
	json_writer_end_object(out);
}

GBytes *json_codec_write(const ProtobufCMessageDescriptor *type, struct span packed)
{
	g_autoptr(ProtobufCMessage) message =
		protobuf_c_message_unpack(type, NULL, packed.size, packed.data);
	JsonWriter *out = json_writer_new(NULL, NULL);

	g_assert(message);
	write_object(out, NULL, message);
	return json_writer_free_to_bytes(out);
}
