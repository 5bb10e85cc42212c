/* Builds lines of text from the collector's JSON. No control character reaches a terminal. */
#pragma once

#include "client/terminal.h"

struct output {
	GString *text;
	bool colour;
};

G_GNUC_PRINTF(3, 4)
void output_line(struct output *out, const char *style, const char *format, ...);

/* Adds a line for each of the answer's warnings. */
void output_warnings(struct output *out, json_t *answer);

struct error *output_print(const struct output *out);

/* False if the object has no time under key. */
bool read_time(json_t *object, const char *key, int64_t *ns);

static inline const char *text_of(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key)) ?: "";
}

static inline uint64_t count_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static inline bool flag_of(json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}
