/*
 * Writes a binary's symbol file, much as `objcopy --only-keep-debug` does: its layout, names and
 * debug data, without its code or data.
 */
#pragma once

#include "shared/error.h"
#include "shared/module_id.h"

enum {
	DEBUG_EXTRACT_DWARF_MAX = 128 << 20
};

/* The size of the DWARF in an ELF file. Past DEBUG_EXTRACT_DWARF_MAX, none of it is sent. */
uint64_t debug_extract_dwarf_size(int fd);

/*
 * debug_fd is the binary's separate debug file, and supplement_fd the dwz file of either; or -1.
 * The result has module as its build-id.
 */
struct error *debug_extract_write(int binary_fd, int debug_fd, int supplement_fd,
				  const struct module_id *module, int out);

/*
 * Adds a .dwo or .dwp file to what debug_extract_write() has left in out. Once they would pass
 * DEBUG_EXTRACT_DWARF_MAX together, it gives an ERROR_LIMIT and takes them all out again: the
 * collector takes no upload of a package after it has got a part.
 */
struct error *debug_extract_append_split_file(int out, int fd);
