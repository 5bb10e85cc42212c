/* Converts the runtime's table of a Go binary without DWARF into a source table. */
#pragma once

#include "collector/symbols/layout.h"

/*
 * Appends a table for source_table_find(), or nothing unless Go 1.20 or later has built elf.
 * ERROR_LIMIT if it might pass size_max.
 */
struct error *go_lines_convert(Elf *elf, uint64_t size_max, GByteArray *table);
