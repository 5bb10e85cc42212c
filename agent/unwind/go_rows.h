/*
 * Makes unwind rules for Go code from the runtime's own table, which stripped binaries keep. Unlike
 * Go's .debug_frame, it tells which functions move to another stack.
 */
#pragma once

#include "agent/unwind/code_file.h"
#include "agent/unwind/table_builder.h"
#include "shared/symbols/go_table.h"

/* What is needed to read the table piece by piece. */
struct go_index {
	struct go_table table; /* without spans */
	struct go_parts parts;
};

/* NULL if the file has no such table. The caller frees it with g_free(). Adds to *cost. */
struct go_index *go_index_read(const struct code_file *file, Elf *elf, size_t *cost);

/* Adds the rows of all functions that overlap the code. Returns about how many bytes it
 * interpreted. */
size_t go_add_rows(const struct go_index *index, const struct code_file *file,
		   const struct code *code, TableBuilder *builder);
