#include "agent/runtimes/v8/builtins.h"

#include "agent/runtimes/runtime_file.h"
#include "agent/symbols/eh_frame.h"

enum {
	BUILTINS_SIZE_MIN = 1 << 20,
	BUILTINS_SIZE_MAX = 8 << 20,
	PADDING_MAX = 16 << 10,
	SEGMENTS_MAX = 64,
	SEARCH_PIECE = 1 << 20,
	SEARCH_SIZE_MAX = 256 << 20,
};

static bool find_segment(const struct runtime_file *file, uint64_t address, GElf_Phdr *segment)
{
	for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, segment); i++)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return true;
	return false;
}

/* Padding comes first. The first builtin, an entry of the deoptimizer, starts with `sub rsp`. */
static uint64_t skip_padding(const struct runtime_file *file, uint64_t start, __u64 *first_word)
{
	enum {
		SUB_RSP = 0xec8148
	};
	for (uint64_t at = (start + V8_BLOCK_SIZE - 1) & -(uint64_t)V8_BLOCK_SIZE;
	     at - start < PADDING_MAX; at += V8_BLOCK_SIZE)
		if (runtime_file_read(file, at, first_word, sizeof(*first_word)) &&
		    (*first_word & 0xffffff) == SUB_RSP)
			return at;
	return 0;
}

/* Takes the code between a function's end and the next function, if it is large enough. */
static bool take_gap(const struct runtime_file *file, struct function_extent function,
		     struct v8_config *config)
{
	enum {
		FDE_CODE_SIZE = 12
	};
	uint32_t size;
	if (function.size < BUILTINS_SIZE_MIN ||
	    !runtime_file_read(file, function.fde + FDE_CODE_SIZE, &size, sizeof(size)))
		return false;
	uint64_t start = function.address + size, next = function.address + function.size;
	GElf_Phdr segment;
	if (next - start < BUILTINS_SIZE_MIN || next - start > BUILTINS_SIZE_MAX ||
	    !find_segment(file, start, &segment) || next - segment.p_vaddr > segment.p_filesz)
		return false;
	__u64 first_word;
	start = skip_padding(file, start, &first_word);
	if (!start)
		return false;
	config->builtins_first_word = first_word;
	config->builtins = start;
	config->builtins_size = next - start;
	config->builtins_file_offset = start - segment.p_vaddr + segment.p_offset;
	return true;
}

/* The builtins are the only megabyte of code without unwind rules. */
bool v8_builtins_find(const struct runtime_file *file, struct v8_config *config)
{
	g_auto(FunctionList) list = function_list_load(file->elf, file->fd);
	unsigned found = 0;
	for (uint32_t i = 0; i + 1 < list.count; i++)
		found += take_gap(file, function_list_at(&list, i), config);
	return found == 1;
}

/* How each row of the table starts: four prefixes, and breakpoints with 0 to 6 operands. */
static const uint8_t row_starts[BYTECODE_SCALES][11] = {
	{ 1, 1, 1, 1, 1, 2, 3, 4, 5, 5, 6 },
	{ 1, 1, 1, 1, 1, 3, 5, 7, 9, 7, 9 },
	{ 1, 1, 1, 1, 1, 5, 9, 13, 17, 11, 15 },
};

static bool read_bytecode_sizes(const struct runtime_file *file, uint64_t address,
				struct v8_layout *layout)
{
	uint8_t table[BYTECODE_SCALES * BYTECODES_MAX];
	if (!runtime_file_read(file, address, table, sizeof(table)))
		return false;
	const uint8_t *second = memmem(table, BYTECODES_MAX, row_starts[1], sizeof(row_starts[1]));
	size_t count = second ? (size_t)(second - table) : 0;
	for (size_t scale = 0; scale < BYTECODE_SCALES; scale++) {
		if (memcmp(table + scale * count, row_starts[scale], sizeof(row_starts[0])) != 0)
			return false;
		memcpy(layout->bytecode_sizes[scale], table + scale * count, count);
	}
	return true;
}

/* Constants follow the code, so the search starts after the builtins. */
static uint64_t search_bytecode_sizes(const struct runtime_file *file, uint64_t start)
{
	g_autofree uint8_t *piece = g_malloc(SEARCH_PIECE);
	size_t searched = 0;
	GElf_Phdr segment;
	for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || segment.p_flags & PF_W)
			continue;
		uint64_t end = segment.p_vaddr + segment.p_filesz;
		for (uint64_t at = segment.p_flags & PF_X ? MAX(start, segment.p_vaddr)
							  : segment.p_vaddr;
		     at < end && searched < SEARCH_SIZE_MAX;
		     at += SEARCH_PIECE - sizeof(row_starts[0]), searched += SEARCH_PIECE) {
			size_t size = MIN(SEARCH_PIECE, end - at);
			if (!runtime_file_read(file, at, piece, size))
				break;
			const uint8_t *found =
				memmem(piece, size, row_starts[0], sizeof(row_starts[0]));
			if (found)
				return at + (uint64_t)(found - piece);
		}
	}
	return 0;
}

bool v8_bytecode_sizes_find(const struct runtime_file *file, uint64_t address,
			    struct v8_layout *layout)
{
	if (!address)
		address = search_bytecode_sizes(file, layout->config.builtins);
	return read_bytecode_sizes(file, address, layout);
}
