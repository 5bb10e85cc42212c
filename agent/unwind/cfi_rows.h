/*
 * Runs an FDE's instructions once, in fixed memory. libdw's dwarf_cfi_addrframe() runs them anew
 * for each address, and allocates as many registers and states as the file asks for.
 */
#pragma once

#include "agent/unwind/cfi.h"
#include "agent/unwind/table_builder.h"

/* Adds the rows of the code at this offset in the file. From a bad instruction on it has none. */
void cfi_add_rows(TableBuilder *builder, const struct cie *cie, const struct fde *fde,
		  int64_t code_offset);
