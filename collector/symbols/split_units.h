/*
 * Gives libdw the split half of a skeleton unit. libdw itself would open a .dwo file by its path,
 * and reads no .dwp file. Like dwarf_lines.h, this runs in the sandbox.
 */
#pragma once

#include <elfutils/libdw.h>

#include "shared/symbols/split_dwarf.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dwarf, dwarf_end)

typedef struct split_units SplitUnits;

/*
 * elf has the skeletons, in sections that are not compressed. files is a .dwp file, an agent's
 * symbol file, or NULL. Both outlive the result.
 */
SplitUnits *split_units_new(Elf *elf, Elf *files);
void split_units_free(SplitUnits *units);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SplitUnits, split_units_free)

bool unit_is_skeleton(Dwarf_Die *unit);

/* Sets *root to the split unit's first entry, or gives false. It is valid until the next call. */
bool split_units_open(SplitUnits *units, Dwarf_Die *skeleton, Dwarf_Die *root);

/* dwarf_ranges() for an entry of the open unit, which libdw cannot relate to its skeleton. */
ptrdiff_t split_units_ranges(const SplitUnits *units, Dwarf_Die *die, ptrdiff_t at,
			     Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end);
