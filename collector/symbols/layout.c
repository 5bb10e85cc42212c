#include "collector/symbols/layout.h"

static void layout_add(struct layout *layout, const GElf_Phdr *segment, uint64_t offset)
{
	if (layout->count == LAYOUT_SEGMENTS_MAX || segment->p_memsz > UINT64_MAX - offset)
		return;
	layout->segments[layout->count].address = segment->p_vaddr;
	layout->segments[layout->count].size = segment->p_memsz;
	layout->segments[layout->count++].offset = offset;
}

/* objcopy --only-keep-debug empties the segments, and keeps only their addresses and sizes. */
static bool segment_is_whole(const GElf_Phdr *segment)
{
	return segment->p_filesz &&
	       (segment->p_filesz == segment->p_memsz || segment->p_flags & PF_W);
}

/*
 * Linkers put a segment at the first offset that is free and agrees with its address modulo the
 * alignment. That gives the offsets back, up to the first segment that may end in zeroed memory.
 */
static struct layout layout_infer(Elf *elf)
{
	struct layout layout = { 0 };
	uint64_t offset = 0;
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		if (segment.p_flags & PF_W || !segment.p_align || (!offset && segment.p_offset))
			break;
		offset += (segment.p_vaddr - offset) % segment.p_align;
		if (segment.p_flags & PF_X)
			layout_add(&layout, &segment, offset);
		offset += segment.p_memsz;
	}
	return layout;
}

/* Offsets in a kernel count from _text, which starts the first segment of a vmlinux. */
static bool segment_is_kernel(const GElf_Phdr *segment)
{
	return segment->p_vaddr >> 63;
}

struct layout layout_read(Elf *elf)
{
	struct layout layout = { .exact = true };
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X))
			continue;
		if (segment_is_kernel(&segment)) {
			layout_add(&layout, &segment, 0);
			break;
		}
		if (!segment_is_whole(&segment))
			return layout_infer(elf);
		layout_add(&layout, &segment, segment.p_offset);
	}
	layout.exact = layout.count > 0;
	return layout;
}

uint64_t layout_base(const struct layout *layout)
{
	unsigned largest = 0;
	for (unsigned i = 1; i < layout->count; i++) {
		if (layout->segments[i].size > layout->segments[largest].size)
			largest = i;
	}
	return layout->segments[largest].address - layout->segments[largest].offset;
}

bool layout_translate(const struct layout *layout, struct symbol *symbol)
{
	for (unsigned i = 0; i < layout->count; i++) {
		uint64_t inside = symbol->start - layout->segments[i].address;
		if (inside >= layout->segments[i].size || symbol->end <= symbol->start)
			continue;
		uint64_t size = MIN(symbol->end - symbol->start, layout->segments[i].size - inside);
		symbol->start = layout->segments[i].offset + inside;
		symbol->end = symbol->start + size;
		return true;
	}
	return false;
}

struct error *layout_add_symbol(const struct layout *layout, struct candidate candidate,
				SymbolList *list)
{
	return layout_translate(layout, &candidate.symbol) ? symbol_list_add(list, &candidate)
							   : NULL;
}
