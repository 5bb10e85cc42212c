/* Decodes the three formats in which CPython maps bytecode to lines. */
#pragma once

#include "shared/bytes.h"

/* The line of the instruction at this byte offset, or 0 if it has none. */
uint32_t cpython_find_line(uint32_t minor, struct span table, uint32_t first_line, uint32_t offset);
