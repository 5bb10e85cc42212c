/*
 * Looks up the source line of an offset in one module, and the functions that were inlined there. A
 * table is immutable, so any thread may use it, and exists only in memory.
 */
#pragma once

#include "shared/bytes.h"

enum {
	INLINE_DEPTH_MAX = 128,
	SOURCE_BLOCK_ROWS = 32,
};

/* One function's part in an instruction. Texts live as long as the table, and are "" if unknown. */
struct source_frame {
	const char *function; /* not demangled; known only where it is inlined */
	const char *file;
	uint32_t line; /* of the instruction, or of the call of the next frame; 0 if unknown */
	uint32_t start_line; /* where the function is declared */
};

/* The compiled function first, then those inlined into it. Returns how many; 0 if unknown. */
unsigned source_table_find(struct span table, uint64_t offset,
			   struct source_frame frames[INLINE_DEPTH_MAX]);

/*
 * A table is this head, the blocks, the scopes, the rows and the texts. A block's rows cover its
 * offsets without a gap. A row is four varints: how its scope, file and line differ from those of
 * the row before, in zigzag form, and its size. Files and functions are positions in the texts,
 * which start and end with a NUL.
 */
struct source_header {
	uint32_t blocks, scopes, row_bytes, text_bytes;
};

/* Both offset and end rise from each block to the next. */
struct source_block {
	uint32_t offset, end, position;
};

/* A function, compiled or inlined. Scope 0 is none, and a parent has a lower number. */
struct source_scope {
	uint32_t parent, function, start_line, call_file, call_line;
};

struct source_row {
	uint32_t offset, scope, file, line;
};
