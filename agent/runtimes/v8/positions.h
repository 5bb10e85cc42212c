/* Decodes V8's tables that lead from an offset in code to a position in the source. */
#pragma once

#include "agent/runtimes/v8/layout.h"
#include "shared/cursor.h"

struct v8_position {
	int32_t in_source; /* or -1 */
	int32_t inlining;  /* the number of an inlined call, or -1 */
};

struct v8_position v8_position_unpack(uint64_t packed);

/* Each entry holds from its offset up to the next entry's. A function's entry is offset -1. */
struct v8_position_reader {
	struct cursor table;
	int64_t offset;
	uint64_t packed;
};

struct v8_position_reader v8_position_reader_over(struct span table);
bool v8_position_reader_next(struct v8_position_reader *reader);

/* Baseline code has a range of instructions for its entry, and then one for each bytecode. */
struct v8_baseline_reader {
	const struct v8_layout *layout;
	struct cursor table, bytecode;
	int64_t start, end, bytecode_offset;
};

struct v8_baseline_reader v8_baseline_reader_over(const struct v8_layout *layout, struct span table,
						  struct span bytecode);
bool v8_baseline_reader_next(struct v8_baseline_reader *reader);
