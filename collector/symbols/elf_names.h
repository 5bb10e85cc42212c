/* Reads the function names of an untrusted ELF file into a symbol table. */
#pragma once

#include "collector/symbols/layout.h"

/* The kinds of content that a symbol file can have. Stored in the catalog: never renumber. */
enum contents {
	CONTENTS_LAYOUT = 1, /* the offsets of the binary that runs, which a debug file may lack */
	CONTENTS_SYMTAB = 2, /* all names, not only those that a stripped binary keeps */
	CONTENTS_DWARF = 4,
	CONTENTS_SUPPLEMENT = 8, /* the DWARF that dwz or -gsplit-dwarf has moved out */
};

unsigned elf_contents(Elf *elf);

/* layout is elf's own, or that of the binary whose debug file it is. */
struct error *elf_names_read(Elf *elf, const struct layout *layout, SymbolTable **table);

/* The entries and names of a symbol section. */
struct symbol_section {
	Elf *elf;
	Elf_Data *entries;
	struct span names; /* ends with a NUL */
};

/* False if section is NULL or unreadable. */
bool symbol_section_open(Elf *elf, Elf_Scn *section, struct symbol_section *symbols);

/* NULL past the end. */
const char *symbol_section_get(const struct symbol_section *symbols, size_t index, GElf_Sym *entry);

/* "NAME@plt" for the stubs through which it calls other files. */
struct error *plt_names_read(Elf *elf, const struct layout *layout, SymbolList *list);
