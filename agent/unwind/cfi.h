/*
 * Reads call frame information (CFI) from .eh_frame and .debug_frame: an FDE for each function, and
 * the CIEs that they share.
 */
#pragma once

#include "agent/unwind/architecture.h"
#include "shared/cursor.h"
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

struct cie {
	const CfiSection *section; /* NULL in one that was never read */
	uint64_t offset;
	uint64_t code_factor, data_factor, return_register;
	uint8_t address_encoding;
	bool sized_augmentation, signal_frame;
	struct span instructions;
};

struct fde {
	uint64_t start, size; /* of the code, as linked */
	struct span instructions;
};

/*
 * Reads the first sound FDE at or after *offset, moves *offset to it, and sets *next past it. cie
 * becomes its CIE; one that is left from the call before saves reading it again. False at the end.
 */
bool cfi_next_fde(const CfiSection *section, uint64_t *offset, uint64_t *next, struct cie *cie,
		  struct fde *fde);

/* An address in a DW_EH_PE encoding, from a cursor over bytes of section. */
uint64_t cfi_read_address(const CfiSection *section, struct cursor *cursor, uint8_t encoding);
