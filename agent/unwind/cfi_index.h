/*
 * Finds the FDEs for a piece of code. The linker's sorted list in .eh_frame_hdr stays in the file.
 * Where there is none, the index makes its own, of 8 bytes a function.
 */
#pragma once

#include "agent/unwind/code_file.h"
#include "agent/unwind/table_builder.h"

enum {
	INDEXED_SECTION_MAX = 32 << 20, /* that is read to make a list */
};

typedef struct cfi_index CfiIndex;

/*
 * elf is the file's, or for .debug_frame also its debug file's. NULL without such a section. Both
 * add the bytes of CFI that they read to *cost.
 */
CfiIndex *cfi_index_of_eh_frame(const struct code_file *file, Elf *elf, size_t *cost);
CfiIndex *cfi_index_of_debug_frame(const struct code_file *file, Elf *elf, size_t *cost);
void cfi_index_free(CfiIndex *index);

size_t cfi_index_memory(const CfiIndex *index);

/* Adds the rows of all functions that overlap the code. Returns the bytes of CFI that it read. */
size_t cfi_index_add_rows(const CfiIndex *index, const struct code_file *file,
			  const struct code *code, TableBuilder *builder);
