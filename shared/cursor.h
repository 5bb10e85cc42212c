/*
 * The cursor is the bounds-checked reader that every parser uses. A read past the end gives zeros
 * and marks the cursor, so a parser reads a group of fields and then calls cursor_check() once.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

struct cursor {
	struct span input;
	size_t offset;
	bool swapped; /* integers are big-endian */
	bool overrun;
};

static inline struct cursor cursor_over(struct span input)
{
	return (struct cursor){ .input = input };
}

static inline size_t cursor_left(const struct cursor *cursor)
{
	return cursor->overrun ? 0 : cursor->input.size - cursor->offset;
}

/* The next size bytes, or an empty span after an overrun. */
static inline struct span cursor_span(struct cursor *cursor, uint64_t size)
{
	if (G_UNLIKELY(size > cursor_left(cursor))) {
		cursor->overrun = true;
		return (struct span){ 0 };
	}
	if (size == 0)
		return (struct span){ 0 };
	struct span span = { cursor->input.data + cursor->offset, size };
	cursor->offset += size;
	return span;
}

/* count items of item_size bytes; a product that overflows is an overrun. */
static inline struct span cursor_array(struct cursor *cursor, uint64_t count, size_t item_size)
{
	uint64_t size;
	return cursor_span(cursor,
			   __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
}

static inline struct span cursor_rest(struct cursor *cursor)
{
	return cursor_span(cursor, cursor_left(cursor));
}

static inline void cursor_copy(struct cursor *cursor, void *out, size_t size)
{
	struct span span = cursor_span(cursor, size);
	if (G_LIKELY(span.data))
		memcpy(out, span.data, size);
	else
		memset(out, 0, size);
}

static inline uint8_t cursor_u8(struct cursor *cursor)
{
	uint8_t value;
	cursor_copy(cursor, &value, sizeof(value));
	return value;
}

static inline uint16_t cursor_u16(struct cursor *cursor)
{
	uint16_t value;
	cursor_copy(cursor, &value, sizeof(value));
	return cursor->swapped ? __builtin_bswap16(value) : value;
}

static inline uint32_t cursor_u32(struct cursor *cursor)
{
	uint32_t value;
	cursor_copy(cursor, &value, sizeof(value));
	return cursor->swapped ? __builtin_bswap32(value) : value;
}

static inline uint64_t cursor_u64(struct cursor *cursor)
{
	uint64_t value;
	cursor_copy(cursor, &value, sizeof(value));
	return cursor->swapped ? __builtin_bswap64(value) : value;
}

/* Reads one of DWARF's numbers of varying length. */
static inline uint64_t cursor_leb128(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_u8(cursor);
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte & 0x80)
			continue;
		bool negative = is_signed && byte & 0x40 && shift + 7 < 64;
		return negative ? value | UINT64_MAX << (shift + 7) : value;
	}
	cursor->overrun = true;
	return 0;
}

static inline uint64_t cursor_uleb128(struct cursor *cursor)
{
	return cursor_leb128(cursor, false);
}

/* In two's complement, so that sums and products of input wrap and never overflow. */
static inline uint64_t cursor_sleb128(struct cursor *cursor)
{
	return cursor_leb128(cursor, true);
}

/* A NUL-ended string inside the input, or "" after an overrun. */
const char *cursor_string(struct cursor *cursor);

struct error *cursor_overrun_error(const struct cursor *cursor, const char *what)
	__attribute__((returns_nonnull));

/* After an overrun, an ERROR_INVALID that names what was being read and the offset. */
static inline struct error *cursor_check(const struct cursor *cursor, const char *what)
{
	return G_UNLIKELY(cursor->overrun) ? cursor_overrun_error(cursor, what) : NULL;
}
