/*
 * The exported rb_iseq_eval() pushes a frame and calls rb_vm_exec(), which calls vm_exec_core().
 * Each is by far the largest function that its caller calls. No compiler inlines either: one calls
 * setjmp(), and the other takes the addresses of its labels.
 */
#include "agent/runtimes/ruby/interpreter.h"

enum {
	CALLER_SIZE_MAX = 1 << 16,
	FUNCTIONS_MAX = 1 << 20,
	LOOP_SIZE_MIN = 8 << 10,
	/* Version 1 of .eh_frame_hdr, with a count and pairs of offsets that all take 32 bits. */
	TABLE_FORMAT = 0x3b031b01,
};

/* The table of .eh_frame_hdr: where each function starts, in order. */
struct function_table {
	const struct runtime_file *file;
	uint64_t address;
	uint32_t count;
	int32_t (*rows)[2];
};

static bool read_table(struct function_table *table)
{
	GElf_Phdr segment;
	for (int i = 0; !table->address && gelf_getphdr(table->file->elf, i, &segment); i++)
		table->address = segment.p_type == PT_GNU_EH_FRAME ? segment.p_vaddr : 0;
	uint32_t header[3];
	if (!runtime_file_read(table->file, table->address, header, sizeof(header)) ||
	    header[0] != TABLE_FORMAT || header[2] < 2 || header[2] > FUNCTIONS_MAX)
		return false;
	table->count = header[2];
	table->rows = g_malloc_n(table->count, sizeof(*table->rows));
	return runtime_file_read(table->file, table->address + sizeof(header), table->rows,
				 table->count * sizeof(*table->rows));
}

static int compare_start(const void *offset, const void *row)
{
	int64_t wanted = *(const int64_t *)offset, start = *(const int32_t *)row;
	return (wanted > start) - (wanted < start);
}

/* All zero unless a function starts there. */
static struct file_symbol function_at(const struct function_table *table, uint64_t address)
{
	int64_t offset = (int64_t)(address - table->address);
	int32_t(*row)[2] =
		bsearch(&offset, table->rows, table->count - 1, sizeof(*row), compare_start);
	if (!row || row[1][0] < offset)
		return (struct file_symbol){ 0 };
	return (struct file_symbol){ address, row[1][0] - offset };
}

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

static struct file_symbol largest_callee(const struct function_table *table,
					 struct file_symbol caller)
{
	struct file_symbol largest = { 0 };
	if (!caller.size || caller.size > CALLER_SIZE_MAX)
		return largest;
	g_autofree uint8_t *code = g_malloc(caller.size);
	GElf_Ehdr header;
	if (!gelf_getehdr(table->file->elf, &header) ||
	    !runtime_file_read(table->file, caller.address, code, caller.size))
		return largest;
	for (size_t at = 0; at < caller.size; at++) {
		int64_t target =
			branch_target(header.e_machine, (struct span){ code, caller.size }, at);
		struct file_symbol callee = function_at(table, caller.address + target);
		if (target && callee.size > largest.size)
			largest = callee;
	}
	return largest;
}

bool ruby_interpreter_find(const struct runtime_file *file, struct ruby_interpreter *interpreter)
{
	struct file_symbol entry = runtime_file_symbol(file, "rb_vm_exec");
	struct file_symbol loop = runtime_file_symbol(file, "vm_exec_core");
	struct function_table table = { file };
	if (!loop.size && read_table(&table)) {
		bool guessed = !entry.size;
		if (guessed)
			entry = largest_callee(&table, runtime_file_symbol(file, "rb_iseq_eval"));
		loop = largest_callee(&table, entry);
		if (loop.size < LOOP_SIZE_MIN) {
			loop = (struct file_symbol){ 0 };
			entry = guessed ? loop : entry;
		}
	}
	g_free(table.rows);
	*interpreter = (struct ruby_interpreter){ entry, loop };
	return entry.size > 0;
}
