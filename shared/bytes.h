/*
 * Defines spans, which are borrowed byte ranges, and appends little-endian values to a GByteArray.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct span {
	const uint8_t *data;
	size_t size;
};

static inline struct span span_of_array(const GByteArray *array)
{
	return (struct span){ array->data, array->len };
}

static inline struct span span_of_bytes(GBytes *bytes)
{
	return (struct span){ g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes) };
}

static inline bool span_equal(struct span a, struct span b)
{
	return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline uint64_t load_u64(const uint8_t *at)
{
	uint64_t value;
	memcpy(&value, at, sizeof(value));
	return value;
}

static inline uint32_t load_u32(const uint8_t *at)
{
	uint32_t value;
	memcpy(&value, at, sizeof(value));
	return value;
}

static inline void store_u64(uint8_t *at, uint64_t value)
{
	memcpy(at, &value, sizeof(value));
}

static inline void store_u32(uint8_t *at, uint32_t value)
{
	memcpy(at, &value, sizeof(value));
}

/* Grows out by size bytes and returns them, unset. */
static inline uint8_t *put_space(GByteArray *out, size_t size)
{
	guint used = out->len;
	g_byte_array_set_size(out, used + size);
	return used ? out->data + used : out->data; /* which is NULL until the array has grown */
}

static inline void put_bytes(GByteArray *out, const void *data, size_t size)
{
	if (size)
		g_byte_array_append(out, data, size);
}

static inline void put_span(GByteArray *out, struct span span)
{
	put_bytes(out, span.data, span.size);
}

static inline void put_zeros(GByteArray *out, size_t size)
{
	if (size)
		memset(put_space(out, size), 0, size);
}

static inline void put_u8(GByteArray *out, uint8_t value)
{
	put_bytes(out, &value, sizeof(value));
}

static inline void put_u32(GByteArray *out, uint32_t value)
{
	put_bytes(out, &value, sizeof(value));
}

static inline void put_u64(GByteArray *out, uint64_t value)
{
	put_bytes(out, &value, sizeof(value));
}

/* With its NUL. */
static inline void put_string(GByteArray *out, const char *text)
{
	put_bytes(out, text, strlen(text) + 1);
}
