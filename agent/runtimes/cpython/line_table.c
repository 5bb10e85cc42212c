#include "agent/runtimes/cpython/line_table.h"

#include "shared/cursor.h"
#include "shared/lower_bound.h"

/* Lines are summed modulo 2^32, so that no table can overflow them. */

static void add_range(GArray *ranges, uint32_t end, uint32_t line)
{
	struct line_range range = { end, line <= INT32_MAX ? line : 0 };
	struct line_range *last =
		ranges->len ? &g_array_index(ranges, struct line_range, ranges->len - 1) : NULL;
	if (last && last->line == range.line)
		last->end = end;
	else if (ranges->len <= LINE_RANGES_MAX)
		g_array_append_val(ranges, range);
}

/* 3.8 and 3.9: pairs of the distance to where a line begins, and the change of line. */
static void decode_lnotab(struct cursor *table, uint32_t line, GArray *ranges)
{
	for (uint32_t end = 0; cursor_left(table) >= 2;) {
		end += cursor_u8(table);
		add_range(ranges, end, line);
		line += (int8_t)cursor_u8(table);
	}
	add_range(ranges, UINT32_MAX, line);
}

/* 3.10: pairs of a range's size, and the change of line. */
static void decode_ranges(struct cursor *table, uint32_t line, GArray *ranges)
{
	for (uint32_t end = 0; cursor_left(table) >= 2;) {
		end += cursor_u8(table);
		int8_t change = (int8_t)cursor_u8(table);
		bool has_line = change != INT8_MIN;
		line += has_line ? change : 0;
		add_range(ranges, end, has_line ? line : 0);
	}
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
static void decode_locations(struct cursor *table, uint32_t line, GArray *ranges)
{
	for (uint32_t end = 0; cursor_left(table);) {
		unsigned byte = cursor_u8(table), form = byte >> 3 & 15;
		if (!(byte & LOCATION_BEGINS))
			continue;
		if (form >= LOCATION_SAME_LINE && form < LOCATION_NO_COLUMNS)
			line += form - LOCATION_SAME_LINE;
		else if (form >= LOCATION_NO_COLUMNS && form < LOCATION_NONE)
			line += read_signed_varint(table);
		end += 2 * (byte % 8 + 1);
		add_range(ranges, end, form == LOCATION_NONE ? 0 : line);
	}
}

GArray *cpython_decode_lines(uint32_t minor, struct span table, uint32_t first_line)
{
	struct cursor cursor = cursor_over(table);
	GArray *ranges = g_array_new(false, false, sizeof(struct line_range));
	if (minor < 10)
		decode_lnotab(&cursor, first_line, ranges);
	else if (minor == 10)
		decode_ranges(&cursor, first_line, ranges);
	else
		decode_locations(&cursor, first_line, ranges);
	if (ranges->len <= LINE_RANGES_MAX)
		return ranges;
	g_array_unref(ranges);
	return NULL;
}

static bool ends_by(const void *item, const void *key)
{
	return ((const struct line_range *)item)->end <= *(const uint32_t *)key;
}

uint32_t cpython_find_line(const GArray *ranges, uint32_t offset)
{
	unsigned low = lower_bound(ranges, sizeof(struct line_range), &offset, ends_by);
	return low < ranges->len ? g_array_index(ranges, struct line_range, low).line : 0;
}
