/*
 * Where each version of CPython keeps what is read. Offsets are in bytes, and the same on x86-64
 * and arm64. A test compiles layout.c beside the headers of each version.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/runtimes/cpython/config.h"

enum {
	DEBUG_OFFSETS_WORDS = 96, /* what is read of _Py_DebugOffsets */
};

struct cpython_layout {
	uint32_t minor;
	bool free_threaded;
	struct cpython_frame_layout frames;
	/* _PyRuntimeState, PyInterpreterState and PyThreadState */
	uint32_t interpreters, threads, next_thread;
	/* PyObject. Up to type's end it is the header, and the length of a str or bytes follows. */
	uint32_t type;
	/* PyCodeObject. code_size is its type's tp_basicsize. */
	uint32_t code_size, file, name, first_line;
	/* PyBytesObject */
	uint32_t bytes_data;
};

/* For 3.8 to 3.12, from a table. */
bool cpython_layout_of_version(uint32_t minor, struct cpython_layout *layout);

/* For 3.13 and 3.14, from the first words of _PyRuntime. */
bool cpython_layout_of_debug_offsets(const uint64_t words[DEBUG_OFFSETS_WORDS],
				     struct cpython_layout *layout);
