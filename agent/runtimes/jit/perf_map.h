/*
 * Parses /tmp/perf-PID.map, which has a line "START SIZE NAME" for each function, with both numbers
 * in hex.
 */
#pragma once

#include "agent/runtimes/jit/code.h"

struct perf_map {
	bool in_long_line; /* whose start has been parsed */
};

/*
 * Parses the line that input starts with, and returns the bytes that it took: 0 if the line is not
 * whole yet. With at_end, the last line needs no newline.
 */
size_t perf_map_parse(struct perf_map *map, struct span input, bool at_end,
		      struct code_event *event);
