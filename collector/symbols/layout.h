/* Translates the addresses in a module's symbols to the file offsets that its frames hold. */
#pragma once

#include "collector/symbols/symbol_list.h"
#include "shared/symbols/elf_file.h"

enum {
	LAYOUT_SEGMENTS_MAX = 32
};

struct layout {
	struct {
		uint64_t address, size, offset;
	} segments[LAYOUT_SEGMENTS_MAX];
	unsigned count;
	bool exact; /* false if inferred from a debug file, which has lost the offsets */
};

struct layout layout_read(Elf *elf);

/* The address of offset 0, as most of the code has it. perf knows only one such distance. */
uint64_t layout_base(const struct layout *layout);

/* Turns symbol's addresses into offsets. False if it lies outside the code. */
bool layout_translate(const struct layout *layout, struct symbol *symbol);

/* Adds a candidate whose bounds are addresses, unless it lies outside the code. */
struct error *layout_add_symbol(const struct layout *layout, struct candidate candidate,
				SymbolList *list);
