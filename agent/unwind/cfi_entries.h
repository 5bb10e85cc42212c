/* The entries of a CFI section: an FDE for each function, and the CIEs that they share. */
#pragma once

#include "agent/unwind/cfi_sections.h"
#include "shared/cursor.h"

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
