/* The sections of an ELF file that hold call frame information (CFI). */
#pragma once

#include "agent/unwind/architecture.h"
#include "shared/symbols/elf_file.h"

enum {
	CFI_SECTION_MAX = 64 << 20,
	/* The largest CIE that is read. libdw may read up to 9 times its size past a bad one. */
	CIE_SIZE_MAX = 256,
	CFI_SECTION_PADDING = 16 * CIE_SIZE_MAX,
};

typedef struct cfi_section {
	const struct architecture *architecture;
	bool is_eh_frame; /* else .debug_frame */
	uint64_t address;
	uint8_t *bytes; /* followed by CFI_SECTION_PADDING zeros */
	size_t size;
} CfiSection;

/* elf reads from fd. Both give NULL if the section is absent, unreadable or too large. */
CfiSection *cfi_section_eh_frame(Elf *elf, int fd, const struct architecture *architecture);
CfiSection *cfi_section_debug_frame(Elf *elf, const struct architecture *architecture);

void cfi_section_free(CfiSection *section);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CfiSection, cfi_section_free)
