/*
 * A cold part has its own entry in .eh_frame_hdr, and is the only other code into whose middle the
 * function jumps. Bytes that merely look like jumps point all over the file.
 */
#include "agent/runtimes/cold_part.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 20,
	ENTRIES_MAX = 1 << 21,
	JUMPS_MIN = 8,
	/* Version 1, with a 32-bit count and a table of 32-bit offsets from the header. */
	USUAL_ENCODINGS = 0x3b031b01,
};

struct frame_entry {
	int32_t start, description;
};

struct frame_index {
	uint64_t address;
	uint32_t count;
	struct frame_entry *entries;
};

static bool read_index(const struct runtime_file *file, struct frame_index *index)
{
	GElf_Phdr segment = { 0 };
	for (int i = 0; segment.p_type != PT_GNU_EH_FRAME; i++)
		if (!gelf_getphdr(file->elf, i, &segment))
			return false;
	struct {
		uint32_t encodings, frames, count;
	} head;
	if (!runtime_file_read(file, segment.p_vaddr, &head, sizeof(head)) ||
	    head.encodings != USUAL_ENCODINGS || head.count < 2 || head.count > ENTRIES_MAX)
		return false;
	*index = (struct frame_index){ segment.p_vaddr, head.count,
				       g_new(struct frame_entry, head.count) };
	return runtime_file_read(file, segment.p_vaddr + sizeof(head), index->entries,
				 head.count * sizeof(*index->entries));
}

/* For bsearch: an entry reaches to the next one. */
static int compare_with_entry(const void *key, const void *item)
{
	const struct frame_entry *entry = item;
	int64_t offset = *(const int64_t *)key;
	return offset < entry[0].start ? -1 : offset >= entry[1].start;
}

/* Whether a jmp or a conditional jump ends with 32 bits at this position. */
static bool follows_jump_opcode(const uint8_t *at)
{
	return at[-1] == 0xe9 || (at[-2] == 0x0f && at[-1] >> 4 == 8);
}

static struct file_symbol most_jumped_into(const struct frame_index *index, const uint8_t *code,
					   struct file_symbol function)
{
	g_autofree uint32_t *jumps = g_new0(uint32_t, index->count);
	struct file_symbol part = { 0 };
	uint32_t most = JUMPS_MIN - 1;
	for (size_t at = 2; at + sizeof(int32_t) <= function.size; at++) {
		uint64_t target = at + sizeof(int32_t) + (int32_t)load_u32(code + at);
		if (!follows_jump_opcode(code + at) || target < function.size)
			continue;
		int64_t offset = (int64_t)(function.address + target - index->address);
		const struct frame_entry *entry = bsearch(&offset, index->entries, index->count - 1,
							  sizeof(*entry), compare_with_entry);
		if (entry && offset != entry->start && ++jumps[entry - index->entries] > most) {
			most++;
			part = (struct file_symbol){ index->address + entry->start,
						     (int64_t)entry[1].start - entry->start };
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
	struct frame_index index = { 0 };
	if (runtime_file_read(file, function.address, code, function.size) &&
	    read_index(file, &index))
		part = most_jumped_into(&index, code, function);
	g_free(index.entries);
	return part;
}
