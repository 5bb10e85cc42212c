#include "agent/runtimes/cpython/line_table.h"

#include "shared/cursor.h"

/* Lines are summed modulo 2^32, so that no table can overflow them. */

/* 3.8 and 3.9: pairs of the distance to where a line begins, and the change of line. */
static uint32_t search_lnotab(struct cursor *table, uint32_t line, uint32_t offset)
{
	for (uint64_t start = 0; cursor_left(table) >= 2;) {
		start += cursor_u8(table);
		if (start > offset)
			break;
		line += (int8_t)cursor_u8(table);
	}
	return line;
}

/* 3.10: pairs of a range's size, and the change of line. */
static uint32_t search_ranges(struct cursor *table, uint32_t line, uint32_t offset)
{
	for (uint64_t end = 0; cursor_left(table) >= 2;) {
		end += cursor_u8(table);
		int8_t change = (int8_t)cursor_u8(table);
		bool has_line = change != INT8_MIN;
		line += has_line ? change : 0;
		if (end > offset)
			return has_line ? line : 0;
	}
	return 0;
}

enum {
	LOCATION_BEGINS = 0x80,
	/* The forms of a location. Those before these stay on the line. */
	LOCATION_SAME_LINE = 10,
	LOCATION_NO_COLUMNS = 13,
	LOCATION_NONE = 15,
};

static uint32_t read_signed_varint(struct cursor *table)
{
	uint32_t value = 0;
	uint8_t byte = 0x40;
	for (unsigned shift = 0; shift < 32 && byte & 0x40; shift += 6) {
		byte = cursor_u8(table);
		value |= (uint32_t)(byte & 0x3f) << shift;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11: a byte with the form and the count of instructions, and then lines and columns. */
static uint32_t search_locations(struct cursor *table, uint32_t line, uint32_t offset)
{
	for (uint64_t end = 0; cursor_left(table);) {
		unsigned byte = cursor_u8(table), form = byte >> 3 & 15;
		if (!(byte & LOCATION_BEGINS))
			continue;
		if (form >= LOCATION_SAME_LINE && form < LOCATION_NO_COLUMNS)
			line += form - LOCATION_SAME_LINE;
		else if (form >= LOCATION_NO_COLUMNS && form < LOCATION_NONE)
			line += read_signed_varint(table);
		end += 2 * (byte % 8 + 1);
		if (end > offset)
			return form == LOCATION_NONE ? 0 : line;
	}
	return 0;
}

uint32_t cpython_find_line(uint32_t minor, struct span table, uint32_t first_line, uint32_t offset)
{
	struct cursor cursor = cursor_over(table);
	uint32_t line = minor < 10    ? search_lnotab(&cursor, first_line, offset)
			: minor == 10 ? search_ranges(&cursor, first_line, offset)
				      : search_locations(&cursor, first_line, offset);
	return line <= INT32_MAX ? line : 0;
}
