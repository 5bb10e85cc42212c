/* Finds the interpreter's two native functions, even in a stripped file. */
#pragma once

#include "agent/runtimes/runtime_file.h"

struct ruby_interpreter {
	struct file_symbol entry; /* rb_vm_exec(), which C code calls to run Ruby code */
	struct file_symbol loop;  /* vm_exec_core(), which the entry calls; may be all zero */
};

/* Either may include the padding that follows it. */
bool ruby_interpreter_find(const struct runtime_file *file, struct ruby_interpreter *interpreter);
