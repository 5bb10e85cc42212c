/* A binary's symbol file: its layout, names and debug data, without its code or data. */
#pragma once

#include "shared/error.h"
#include "shared/module_id.h"

enum {
	SLIM_DWARF_MAX = 128 << 20
};

/* The size of the DWARF in an ELF file. Past SLIM_DWARF_MAX, none of it is sent. */
uint64_t slim_dwarf_size(int fd);

/*
 * debug_fd is the binary's separate debug file, and supplement_fd the dwz file of either; or -1.
 * The result has module as its build-id.
 */
struct error *slim_write(int binary_fd, int debug_fd, int supplement_fd,
			 const struct module_id *module, int out);
