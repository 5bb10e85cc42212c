/* Learns from Ruby's file where its code and variables are. Addresses have no bias. */
#pragma once

#include "agent/runtimes/ruby/interpreter.h"
#include "agent/runtimes/ruby/thread_slots.h"

/* Core classes and modules that have methods written in Ruby. Object comes first, and has none. */
#define RUBY_CORE_CLASSES "rb_cObject", "rb_mKernel", "rb_cInteger", "rb_cRactor"

enum {
	RUBY_CORE_CLASS_COUNT = 4,
};

struct ruby_build {
	const struct ruby_version *version;
	struct ruby_interpreter interpreter;
	struct ruby_thread_slots slots;
	struct file_symbol text;
	struct file_symbol symbols; /* ruby_global_symbols lies somewhere in here */
	uint64_t classes[RUBY_CORE_CLASS_COUNT];
	uint64_t argv0; /* is set once the core classes exist */
	uint64_t vm;    /* ruby_current_vm_ptr, up to 3.2 */
};

/* NULL if the version or build is unknown. g_free() frees it. */
struct ruby_build *ruby_build_inspect(const struct runtime_file *file,
				      char version[RUNTIME_VERSION_SIZE]);
