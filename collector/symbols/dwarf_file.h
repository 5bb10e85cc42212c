/* A debug file's DWARF as a source table. Nothing bounds what a hostile file costs here. */
#pragma once

#include "collector/symbols/layout.h"

/*
 * supplement, which may be NULL, is the file that dwz made for it. Both must be in writable memory,
 * and are of no other use afterwards. With an error, table may hold what could be read.
 */
struct error *dwarf_file_convert(Elf *elf, Elf *supplement, const struct layout *layout,
				 GByteArray *table);

/* The memory that the sections in use take once they are unpacked, beyond the file itself. */
uint64_t dwarf_file_unpacked_size(Elf *elf);
