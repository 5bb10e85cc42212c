/* Reads the fields of JSON bodies, with errors that name the field. A null counts as absent. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/json.h"

struct error *fields_parse_object(struct span text, json_t **object);

/* NULL if it is absent or null. */
json_t *field_get(json_t *object, const char *key);

/* known is NULL-ended. */
struct error *fields_refuse_unknown(json_t *object, const char *const *known);

/* The value must be a string of one line. what names it in an error. */
struct error *field_check_text(json_t *value, const char *what, size_t max_size);

/* Both leave the result as it is if the field is absent. An empty text counts as absent. */
struct error *field_read_text(json_t *object, const char *key, size_t max_size, char **text);
struct error *field_read_integer(json_t *object, const char *key, int64_t min, int64_t max,
				 int64_t *number);

/* Whether text is exactly size lower-case hex digits. */
bool field_is_hex(const char *text, size_t size);
