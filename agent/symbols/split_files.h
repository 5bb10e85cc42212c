/* Finds the .dwp or .dwo files of a binary that was built with -gsplit-dwarf. */
#pragma once

#include "agent/symbols/binary.h"

/*
 * Adds them to the symbol file in out. dwarf_fd is the binary or its debug file, whichever has the
 * DWARF. A missing file is no error, since the collector warns of it.
 */
struct error *split_files_append(const struct binary_lookup *lookup, const struct binary *binary,
				 int dwarf_fd, int out);
