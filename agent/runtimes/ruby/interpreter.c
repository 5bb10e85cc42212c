/*
 * The exported rb_iseq_eval() pushes a frame and calls rb_vm_exec(), which calls vm_exec_core().
 * Each is by far the largest function that its caller calls. No compiler inlines either: one calls
 * setjmp(), and the other takes the addresses of its labels.
 */
#include "agent/runtimes/ruby/interpreter.h"

#include "agent/symbols/eh_frame.h"

enum {
	CALLER_SIZE_MAX = 1 << 16,
	LOOP_SIZE_MIN = 8 << 10,
};

/* Where a call or jump at that position leads, counted from the start of the code. 0 if none. */
static int64_t branch_target(unsigned machine, struct span code, size_t at)
{
	if (machine == EM_AARCH64) {
		uint32_t word = at % 4 == 0 && at + 4 <= code.size ? load_u32(code.data + at) : 0;
		bool is_b_or_bl = (word & 0x7c000000) == 0x14000000;
		return is_b_or_bl ? (int64_t)at + (int32_t)(word << 6) / 16 : 0;
	}
	if (at + 5 > code.size || (code.data[at] != 0xe8 && code.data[at] != 0xe9))
		return 0;
	return (int64_t)at + 5 + (int32_t)load_u32(code.data + at + 1);
}

static struct file_symbol largest_callee(const struct runtime_file *file, const FunctionList *list,
					 struct file_symbol caller)
{
	struct file_symbol largest = { 0 };
	if (!caller.size || caller.size > CALLER_SIZE_MAX)
		return largest;
	g_autofree uint8_t *code = g_malloc(caller.size);
	GElf_Ehdr header;
	if (!gelf_getehdr(file->elf, &header) ||
	    !runtime_file_read(file, caller.address, code, caller.size))
		return largest;
	for (size_t at = 0; at < caller.size; at++) {
		int64_t target =
			branch_target(header.e_machine, (struct span){ code, caller.size }, at);
		uint64_t address = caller.address + target;
		struct function_extent callee = function_list_find(list, address);
		if (target && callee.address == address && callee.size > largest.size)
			largest = (struct file_symbol){ address, callee.size };
	}
	return largest;
}

bool ruby_interpreter_find(const struct runtime_file *file, struct ruby_interpreter *interpreter)
{
	struct file_symbol entry = runtime_file_symbol(file, "rb_vm_exec");
	struct file_symbol loop = runtime_file_symbol(file, "vm_exec_core");
	if (!loop.size) {
		g_auto(FunctionList) list = function_list_load(file->elf, file->fd);
		bool guessed = !entry.size;
		if (guessed)
			entry = largest_callee(file, &list,
					       runtime_file_symbol(file, "rb_iseq_eval"));
		loop = largest_callee(file, &list, entry);
		if (loop.size < LOOP_SIZE_MIN) {
			loop = (struct file_symbol){ 0 };
			entry = guessed ? loop : entry;
		}
	}
	*interpreter = (struct ruby_interpreter){ entry, loop };
	return entry.size > 0;
}
