/* Finds the separate debug file of a stripped binary, where gdb and perf look for it. */
#pragma once

#include "agent/symbols/binary.h"
#include "shared/symbols/elf_file.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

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

/* The first of the paths, which the binary has chosen, that may be read and passes; or -1. */
int debug_file_search(const struct binary_lookup *lookup, const struct binary *binary,
		      const GPtrArray *paths, const struct file_test *test);

/* A file that is sent whole must be no program. */
bool debug_file_holds_only_dwarf(Elf *elf);
