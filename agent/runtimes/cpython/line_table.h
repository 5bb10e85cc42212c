/* Decodes the three formats in which CPython maps bytecode to lines. */
#pragma once

#include <glib.h>

#include "shared/bytes.h"

enum {
	LINE_RANGES_MAX = 1 << 17,
};

/* The bytecode from the end of the range before it. */
struct line_range {
	uint32_t end, line;
};

/* Gives struct line_range, or NULL if there are too many. */
GArray *cpython_decode_lines(uint32_t minor, struct span table, uint32_t first_line);

/* The line of the instruction at this byte offset, or 0 if it has none. */
uint32_t cpython_find_line(const GArray *ranges, uint32_t offset);
