/* Finds the part of a function that the compiler has moved away as cold, without its symbol. */
#pragma once

#include "agent/runtimes/runtime_file.h"

/* All zero if there is none. It may include the padding that follows. Only x86-64 has such parts.
 */
struct file_symbol find_cold_part(const struct runtime_file *file, struct file_symbol function);
