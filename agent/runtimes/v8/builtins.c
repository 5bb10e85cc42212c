#include "agent/runtimes/v8/builtins.h"

#include "agent/runtimes/runtime_file.h"

enum {
	BUILTINS_SIZE_MIN = 1 << 20,
	BUILTINS_SIZE_MAX = 8 << 20,
	PADDING_MAX = 16 << 10,
	FUNCTIONS_MAX = 1 << 21,
	SEGMENTS_MAX = 64,
	SEARCH_PIECE = 1 << 20,
	SEARCH_SIZE_MAX = 256 << 20,
};

/* The index of .eh_frame, in the encodings that all linkers use. */
struct frame_index {
	uint8_t encodings[4];
	int32_t frames;
	uint32_t count;
};

struct indexed_function {
	int32_t start, rules; /* from the index */
};

static bool find_segment(const struct runtime_file *file, uint32_t type, uint64_t address,
			 GElf_Phdr *segment)
{
	for (int i = 0; i < SEGMENTS_MAX && gelf_getphdr(file->elf, i, segment); i++)
		if (segment->p_type == type &&
		    (type != PT_LOAD || address - segment->p_vaddr < segment->p_filesz))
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

/* Takes the code between a function's end and next, if it is large enough. */
static bool take_gap(const struct runtime_file *file, uint64_t index,
		     struct indexed_function function, uint64_t next, struct v8_config *config)
{
	enum {
		RULES_CODE_SIZE = 12
	};
	uint32_t size;
	if (!runtime_file_read(file, index + (uint64_t)function.rules + RULES_CODE_SIZE, &size,
			       sizeof(size)))
		return false;
	uint64_t start = index + (uint64_t)function.start + size;
	GElf_Phdr segment;
	if (next - start < BUILTINS_SIZE_MIN || next - start > BUILTINS_SIZE_MAX ||
	    !find_segment(file, PT_LOAD, start, &segment) ||
	    next - segment.p_vaddr > segment.p_filesz)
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
	GElf_Phdr segment;
	struct frame_index index;
	if (!find_segment(file, PT_GNU_EH_FRAME, 0, &segment) ||
	    !runtime_file_read(file, segment.p_vaddr, &index, sizeof(index)) ||
	    memcmp(index.encodings, "\x01\x1b\x03\x3b", sizeof(index.encodings)) != 0 ||
	    index.count > FUNCTIONS_MAX)
		return false;
	g_autofree struct indexed_function *functions = g_new(struct indexed_function, index.count);
	if (!runtime_file_read(file, segment.p_vaddr + sizeof(index), functions,
			       index.count * sizeof(*functions)))
		return false;
	unsigned found = 0;
	for (uint32_t i = 1; i < index.count; i++) {
		int64_t distance = (int64_t)functions[i].start - functions[i - 1].start;
		if (distance < 0)
			return false;
		if (distance >= BUILTINS_SIZE_MIN)
			found += take_gap(file, segment.p_vaddr, functions[i - 1],
					  segment.p_vaddr + (uint64_t)functions[i].start, config);
	}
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
