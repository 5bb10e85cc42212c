/*
 * Finds the stubs of the procedure linkage table by decoding them, since each linker lays them out
 * in its own way. A stub jumps through a slot of the GOT, and that slot's relocation names the
 * target.
 */
#pragma once

#include "shared/symbols/elf_file.h"

/* An agent's symbol file holds no code, so it has the stubs in this section, as they are below. */
#define PLT_STUBS_SECTION ".perfleet.plt"

struct plt_stub {
	uint64_t address;
	uint32_t size;
	uint32_t symbol;   /* the target's index in .dynsym, or 0 */
	uint64_t resolver; /* or else the address of the IFUNC that chooses the target */
};

/* An array of struct plt_stub, from a binary or from an agent's symbol file. */
GArray *plt_stubs_list(Elf *elf);
