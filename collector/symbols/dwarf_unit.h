/* The lines and inlined functions of one compilation unit. */
#pragma once

#include <elfutils/libdw.h>

#include "collector/symbols/layout.h"
#include "collector/symbols/source_writer.h"

/* Passes over whatever libdw cannot read. Returns its message if that is the line table, or NULL.
 */
const char *dwarf_unit_convert(Dwarf_Die *die, const struct layout *layout, SourceWriter *writer);
