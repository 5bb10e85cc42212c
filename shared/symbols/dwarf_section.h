/* Reads a DWARF section of an untrusted ELF file, whether it is plain or compressed. */
#pragma once

#include "shared/symbols/elf_file.h"

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

/*
 * The section .debug_KIND or .zdebug_KIND, or NULL. Of several it gives the last, since a .dwo file
 * has its type units in sections of their own, ahead of the compile unit's.
 */
Elf_Scn *dwarf_section_find(Elf *elf, const char *kind);

/*
 * Decompresses zlib and zstd. The result may borrow from elf. It is empty if section is NULL,
 * damaged, or larger than max_size.
 */
GBytes *dwarf_section_read(Elf *elf, Elf_Scn *section, uint64_t max_size);

static inline GBytes *dwarf_section_read_kind(Elf *elf, const char *kind, uint64_t max_size)
{
	return dwarf_section_read(elf, dwarf_section_find(elf, kind), max_size);
}
