/* Learns the version, the layouts and the addresses of a python program or a libpython. */
#pragma once

#include "agent/runtimes/cpython/layout.h"
#include "agent/runtimes/runtime_file.h"

#define CPYTHON_EVAL_SYMBOL "_PyEval_EvalFrameDefault"

struct cpython_build {
	struct cpython_layout layout;
	uint64_t runtime; /* _PyRuntime */
	/* The interpreter's function, and its cold part. */
	struct file_symbol eval, eval_cold;
};

/* As a runtime's inspect. The result is freed with g_free(). */
struct cpython_build *cpython_build_inspect(const struct runtime_file *file,
					    char version[RUNTIME_VERSION_SIZE]);
