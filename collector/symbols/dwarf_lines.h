/*
 * Converts a debug file's DWARF into a source table of lines and inlined functions. It puts no
 * bound on what a hostile file costs, so it runs in the sandbox of dwarf_process.h.
 */
#pragma once

#include "collector/symbols/layout.h"

/*
 * supplement, which may be NULL, is the file that dwz made for it, or has its split units. Both
 * must be in writable memory, and are of no other use afterwards. With an error, table may hold
 * what could be read.
 */
struct error *dwarf_lines_convert(Elf *elf, Elf *supplement, const struct layout *layout,
				  GByteArray *table);

/* The memory that the sections in use take once they are decompressed, beyond the file itself. */
uint64_t dwarf_lines_uncompressed_size(Elf *elf);
