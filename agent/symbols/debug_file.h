/* Finds the separate debug file of a stripped binary, where gdb and perf look for it. */
#pragma once

#include "agent/symbols/binary.h"

/*
 * A descriptor of a file with symbols and module's build-id (or else its link's checksum), or -1.
 */
int debug_file_find(const struct binary_lookup *lookup, const struct binary *binary,
		    const struct module_id *module);

/* Whether what debug_file_find() gave has not been overwritten since. */
bool debug_file_still_matches(int debug_fd, int binary_fd, const struct module_id *module);

/* A descriptor of the dwz file to which the DWARF in dwarf_fd refers, or -1. */
int debug_file_find_supplement(const struct binary_lookup *lookup, const struct binary *binary,
			       int dwarf_fd);
