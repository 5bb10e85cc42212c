/* Learns from PHP's program or library what all its processes have in common. */
#pragma once

#include "agent/runtimes/php/config.h"
#include "agent/runtimes/runtime_file.h"

/* Addresses are the file's own. */
struct php_build {
	struct php_layout layout;
	struct file_symbol interpreter, cold_interpreter; /* execute_ex() */
	/* The functions that call it: for a callable, a generator and a script. */
	struct file_symbol call_function, resume_generator, execute_script;
	struct file_symbol fiber_start; /* make_fcontext() */
	uint64_t dispatch;              /* see struct php_config */

	bool thread_safe;
	uint64_t globals; /* executor_globals; if thread-safe, executor_globals_offset */
	/* The offset of the pointer to a thread's block, or else where the loader writes it. */
	int64_t thread_block;
	uint64_t thread_block_slot;
};

/* As inspect() in runtime.h. g_free() frees it. */
struct php_build *php_build_inspect(const struct runtime_file *file,
				    char version[RUNTIME_VERSION_SIZE]);
