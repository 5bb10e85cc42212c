/*
 * Makes unwind rules for the code that linkers and the kernel generate without CFI: PLTs and
 * arm64's signal trampoline.
 */
#pragma once

#include "agent/unwind/table_builder.h"
#include "shared/symbols/elf_file.h"

enum stub_kind {
	STUB_JUMPS,        /* a PLT that leaves the stack alone */
	STUB_LAZY_PLT,     /* one whose first entry, and on x86 the others, push for the loader */
	STUB_ARM64_SIGNAL, /* where signal handlers return to */
};

/* By offset in the file. */
struct stub {
	uint32_t start, end;
	enum stub_kind kind;
};

/* An array of struct stub. elf reads from fd. */
GArray *stubs_find(Elf *elf, int fd, const struct architecture *architecture);

void stub_add_rows(TableBuilder *builder, const struct stub *stub,
		   const struct architecture *architecture);
