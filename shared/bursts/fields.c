#include "shared/bursts/fields_private.h"

#include <inttypes.h>

struct error *fields_parse_object(struct span text, json_t **object)
{
	json_error_t problem;
	if (!text.size)
		return error_new(ERROR_INVALID, "the body is empty; it must be a JSON object");
	*object = json_loadb((const char *)text.data, text.size, JSON_REJECT_DUPLICATES, &problem);
	if (!*object)
		return error_new(ERROR_INVALID, "the body is not JSON: %s, at byte %d",
				 problem.text, problem.position);
	if (!json_is_object(*object))
		return error_new(ERROR_INVALID, "the body must be a JSON object, not a list");
	return NULL;
}

json_t *field_get(json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);
	return json_is_null(value) ? NULL : value;
}

struct error *fields_refuse_unknown(json_t *object, const char *const *known)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		if (g_strv_contains(known, key))
			continue;
		g_autofree char *names = g_strjoinv(", ", (char **)known);
		return error_new(ERROR_INVALID, "unknown field '%.64s'; the fields are %s", key,
				 names);
	}
	return NULL;
}

struct error *field_check_text(json_t *value, const char *what, size_t max_size)
{
	if (!json_is_string(value))
		return error_new(ERROR_INVALID, "%s must be a string", what);
	if (json_string_length(value) > max_size)
		return error_new(ERROR_LIMIT, "%s is over the limit of %zu bytes", what, max_size);
	for (const char *at = json_string_value(value); *at; at++)
		if (g_ascii_iscntrl(*at))
			return error_new(ERROR_INVALID,
					 "%s has a control character; it must be one line of text",
					 what);
	return NULL;
}

struct error *field_read_text(json_t *object, const char *key, size_t max_size, char **text)
{
	json_t *value = field_get(object, key);
	if (!value)
		return NULL;
	TRY(field_check_text(value, key, max_size));
	if (json_string_length(value))
		*text = g_strdup(json_string_value(value));
	return NULL;
}

struct error *field_read_integer(json_t *object, const char *key, int64_t min, int64_t max,
				 int64_t *number)
{
	json_t *value = field_get(object, key);
	if (!value)
		return NULL;
	if (!json_is_integer(value) || json_integer_value(value) < min ||
	    json_integer_value(value) > max)
		return error_new(ERROR_INVALID,
				 "%s must be a whole number from %" PRId64 " to %" PRId64, key, min,
				 max);
	*number = json_integer_value(value);
	return NULL;
}

bool field_is_hex(const char *text, size_t size)
{
	return text && strlen(text) == size && strspn(text, "0123456789abcdef") == size;
}
