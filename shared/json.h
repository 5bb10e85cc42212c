/* Adds scoped cleanup to jansson, and makes its strings and integers from any input. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdint.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Names of processes and symbols need not be UTF-8; JSON must be. */
static inline json_t *json_text(const char *text)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);
	return json_string(valid);
}

/* jansson's integers are signed: a larger count stays at the largest that fits. */
static inline json_t *json_count(uint64_t count)
{
	return json_integer((json_int_t)MIN(count, (uint64_t)INT64_MAX));
}
