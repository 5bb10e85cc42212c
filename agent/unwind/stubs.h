/*
 * Makes unwind rules for the small pieces of code that linkers, C libraries and the kernel supply:
 * PLTs, and the places that signal handlers and fibers return to. Their CFI is missing, wrong, or
 * an expression that only a copy of the stack can serve.
 */
#pragma once

#include "agent/unwind/code_file.h"
#include "agent/unwind/table_builder.h"

enum {
	PLT_SECTIONS = 4
};

/* By address; the first is .plt. Those that are absent are empty. */
struct plts {
	struct {
		uint64_t address, size;
	} sections[PLT_SECTIONS];
};

struct plts stubs_find_plts(Elf *elf);

void stubs_add_plt_rows(const struct plts *plts, const struct code *code, TableBuilder *builder);

/* These are known by their instructions, so code reaches a little past the page. */
void stubs_add_trampoline_rows(const struct code *code, TableBuilder *builder);
