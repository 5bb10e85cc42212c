/* Finds the parts of V8's file for which some builds have no symbol. */
#pragma once

#include "agent/runtimes/v8/layout.h"

/* Sets the range of the embedded builtins, which include the interpreter. */
bool v8_builtins_find(const struct runtime_file *file, struct v8_config *config);

/* Sets the size of each bytecode. address is that of V8's table, or 0 if it is unknown. */
bool v8_bytecode_sizes_find(const struct runtime_file *file, uint64_t address,
			    struct v8_layout *layout);
