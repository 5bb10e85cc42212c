/* A binary's symbol file: its layout, names and debug data, without its code or data. */
#pragma once

#include "shared/error.h"
#include "shared/module_id.h"

/* debug_fd is the binary's separate debug file, or -1. The result has module as its build-id. */
struct error *slim_write(int binary_fd, int debug_fd, const struct module_id *module, int out);
