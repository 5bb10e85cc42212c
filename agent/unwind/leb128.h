/* DWARF's numbers of varying length. */
#pragma once

#include "shared/cursor.h"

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
