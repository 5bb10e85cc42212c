/*
 * Writes a compact JSON document that is too large to build as one jansson value. The items of a
 * lazy array are written only while the document is read, so it is never in memory whole.
 *
 * A key is NULL at the top level and in an array. Keys are not escaped. A newline follows the
 * outermost object or array.
 */
#pragma once

#include "shared/byte_stream.h"
#include "shared/json.h"

typedef struct json_writer JsonWriter;

/* Writes one value with a NULL key. The value may not contain a lazy array. */
typedef void json_item_writer(JsonWriter *writer, const void *context, size_t index);

/* The writer owns source, from which its lazy arrays are made. Both arguments may be NULL. */
JsonWriter *json_writer_new(void *source, GDestroyNotify free_source);
void json_writer_free(JsonWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(JsonWriter, json_writer_free)

/* Takes members, a jansson object or NULL, whose members become the first of the new object. */
void json_writer_begin_object(JsonWriter *writer, const char *key, json_t *members);
void json_writer_end_object(JsonWriter *writer);

void json_writer_begin_array(JsonWriter *writer, const char *key);
void json_writer_end_array(JsonWriter *writer);

void json_writer_lazy_array(JsonWriter *writer, const char *key, size_t count,
			    json_item_writer *write_item, const void *context);

/* Takes value. NULL is written as null. */
void json_writer_value(JsonWriter *writer, const char *key, json_t *value);

/* These two allocate nothing. A literal is a number or a keyword, in JSON's syntax. */
void json_writer_unsigned(JsonWriter *writer, const char *key, uint64_t number);
void json_writer_literal(JsonWriter *writer, const char *key, const char *literal);

/* The bytes that the writer has allocated for its text. */
size_t json_writer_memory(const JsonWriter *writer);

/* Appends the next piece of the finished document, about 128 KiB, or nothing after its end. */
void json_writer_read(JsonWriter *writer, GByteArray *out);

/* Takes the writer, whose document is finished. file_name may be NULL. */
struct byte_stream json_writer_to_stream(JsonWriter *writer, const char *file_name);

/* Frees the writer and returns its finished document, which must have no lazy array. */
GBytes *json_writer_free_to_bytes(JsonWriter *writer);
