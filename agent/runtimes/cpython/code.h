/* Reads a code object's names and line table from the process. */
#pragma once

#include "agent/runtimes/cpython/layout.h"
#include "agent/runtimes/runtime.h"

typedef struct cpython_code CpythonCode;

/* As a runtime's read_code. */
CpythonCode *cpython_code_read(const struct cpython_layout *layout, struct memory *memory,
			       const struct managed_frame *frame, size_t *size);
void cpython_code_free(CpythonCode *code);

/* False for code that CPython leaves out of its own tracebacks. */
bool cpython_code_locate(const CpythonCode *code, uint32_t position, struct source_frame *place);
