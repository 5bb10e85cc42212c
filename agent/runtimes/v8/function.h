/* Reads a function's name, script and bytecode from its SharedFunctionInfo. */
#pragma once

#include "agent/runtimes/v8/scripts.h"

struct v8_function {
	char *name;       /* empty for a function without one */
	V8Script *script; /* NULL for a builtin */
	uint32_t first_line;
};

/* What v8_identity() gives for the object now. 0 for what is no SharedFunctionInfo. */
uint64_t v8_function_identity(const struct v8_heap *heap, uint64_t shared);

/* False if it has been collected or cannot be read. After true, the caller frees the name. */
bool v8_function_read(const struct v8_heap *heap, V8Scripts *scripts, uint64_t shared,
		      struct v8_function *out);

/* The BytecodeArray that an object stands for or leads to, or 0. */
uint64_t v8_bytecode_of(const struct v8_heap *heap, uint64_t object);
