/*
 * Encodes and decodes the parts of a segment: compressed columns of integers or bytes, tables of
 * such columns, and sections that end with a checksum.
 */
#pragma once

#include <stddef.h>

#include "shared/cursor.h"

/* Compression state and scratch space, for one thread. */
typedef struct codec Codec;

Codec *codec_new(void);
void codec_free(Codec *codec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Codec, codec_free)

/* A buffer for count values, valid until the next call with this codec. */
uint64_t *codec_values(Codec *codec, size_t count);

/* Appends the first count of codec_values() as a column. Small numbers take few bytes. */
void column_put(Codec *codec, GByteArray *out, size_t count);

/* Reads a column that must have count values into codec_values(). */
struct error *column_take(Codec *codec, struct cursor *input, size_t count, uint64_t **values);
void column_skip(struct cursor *input);

void blob_put(Codec *codec, GByteArray *out, struct span bytes);

/* Replaces what out holds. */
struct error *blob_take(Codec *codec, struct cursor *input, GByteArray *out);

/* A 32-bit or 64-bit member of a table's rows. A list of them ends with size 0. */
struct field {
	uint8_t offset, size;
	bool relative; /* stored as the difference from the row before */
};

#define FIELD(type, member)                                                                        \
	{                                                                                          \
		offsetof(type, member), sizeof(((type *)0)->member), false                         \
	}
#define RELATIVE_FIELD(type, member)                                                               \
	{                                                                                          \
		offsetof(type, member), sizeof(((type *)0)->member), true                          \
	}

/* The number of rows, then a column for each field. Taking replaces what rows holds. */
void table_put(Codec *codec, GByteArray *out, const GArray *rows, const struct field *fields);
struct error *table_take(Codec *codec, struct cursor *input, GArray *rows,
			 const struct field *fields);

enum {
	VARINT_SIZE_MAX = 10
};

/* Returns its size. */
static inline size_t store_varint(uint8_t *at, uint64_t value)
{
	size_t size = 0;

	for (; value >= 0x80; value >>= 7)
		at[size++] = value | 0x80;
	at[size++] = value;
	return size;
}

void put_varint(GByteArray *out, uint64_t value);

static inline uint64_t cursor_varint(struct cursor *input)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(input);
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			break;
	}
	return value;
}

/* Reads a number of rows or values, and refuses one that no segment can have. */
struct error *cursor_count(struct cursor *input, size_t *count);

/* Ends the section that starts at start with its checksum. */
void section_seal(GByteArray *out, size_t start);

/* ERROR_DAMAGED unless the checksum holds. */
struct error *section_open(struct span section, struct cursor *content);

/* The error for content that passes its checksum but that no writer produces. */
struct error *segment_malformed(const char *what) __attribute__((returns_nonnull));

static inline uint64_t zigzag(uint64_t difference)
{
	return difference << 1 ^ -(difference >> 63);
}

static inline uint64_t unzigzag(uint64_t code)
{
	return code >> 1 ^ -(code & 1);
}
