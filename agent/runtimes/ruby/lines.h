/* Maps the instructions of an iseq to lines. */
#pragma once

#include "agent/runtimes/ruby/objects.h"

/* The instructions from this word on, up to the next row's, are on that line. */
struct ruby_line {
	uint32_t position, line;
};

/* An array of struct ruby_line, or NULL if the table is too large or contradicts itself. */
GArray *ruby_lines_read(const struct ruby_heap *heap, uint64_t body, uint32_t body_size);

uint32_t ruby_lines_find(const GArray *lines, uint32_t position);
