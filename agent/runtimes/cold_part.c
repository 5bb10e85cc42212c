/*
 * A cold part has its own entry in .eh_frame_hdr, and is the only other code into whose middle the
 * function jumps. Bytes that merely look like jumps point all over the file.
 */
#include "agent/runtimes/cold_part.h"

#include "agent/symbols/eh_frame.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 20,
	JUMPS_MIN = 8,
};

/* Whether a jmp or a conditional jump ends with 32 bits at this position. */
static bool follows_jump_opcode(const uint8_t *at)
{
	return at[-1] == 0xe9 || (at[-2] == 0x0f && at[-1] >> 4 == 8);
}

static struct file_symbol most_jumped_into(const FunctionList *list, const uint8_t *code,
					   struct file_symbol function)
{
	g_autofree uint32_t *jumps = g_new0(uint32_t, list->count);
	struct file_symbol part = { 0 };
	uint32_t most = JUMPS_MIN - 1;
	for (size_t at = 2; at + sizeof(int32_t) <= function.size; at++) {
		uint64_t target = at + sizeof(int32_t) + (int32_t)load_u32(code + at);
		if (!follows_jump_opcode(code + at) || target < function.size)
			continue;
		target += function.address;
		struct function_extent into = function_list_find(list, target);
		if (into.size && target != into.address && ++jumps[into.index] > most) {
			most++;
			part = (struct file_symbol){ into.address, into.size };
		}
	}
	return part;
}

struct file_symbol find_cold_part(const struct runtime_file *file, struct file_symbol function)
{
	struct file_symbol part = { 0 };
	GElf_Ehdr header;
	if (!gelf_getehdr(file->elf, &header) || header.e_machine != EM_X86_64 ||
	    function.size > FUNCTION_SIZE_MAX)
		return part;
	g_autofree uint8_t *code = g_malloc(function.size);
	if (!runtime_file_read(file, function.address, code, function.size))
		return part;
	g_auto(FunctionList) list = function_list_load(file->elf, file->fd);
	return most_jumped_into(&list, code, function);
}
