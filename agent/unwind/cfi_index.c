#include "agent/unwind/cfi_index.h"

#include <elfutils/libdwelf.h>

#include "agent/symbols/eh_frame.h"
#include "agent/unwind/cfi_rows.h"

enum {
	/* An empty FDE may share its address with the one that reaches into the code. */
	EARLIER_FUNCTIONS = 2,
	INDEXED_ENTRIES_MAX = INDEXED_SECTION_MAX / 16, /* no sound FDE is smaller */
	PAGE_CFI_SIZE_MAX = 4 << 20,
	FDE_COST = 32, /* of finding one, in bytes of CFI that take as long */
};

struct cfi_index {
	uint64_t start_base, position_base; /* of a listed function's two fields */
	uint32_t count;
	uint64_t list_address; /* of the linker's list */
	struct listed_function *own_list;
	GBytes *debug_frame;
};

void cfi_index_free(CfiIndex *index)
{
	if (!index)
		return;
	g_free(index->own_list);
	g_bytes_unref(index->debug_frame);
	g_free(index);
}

static struct span debug_frame_of(const CfiIndex *index)
{
	struct span bytes = { 0 };
	if (index->debug_frame)
		bytes.data = g_bytes_get_data(index->debug_frame, &bytes.size);
	return bytes;
}

size_t cfi_index_memory(const CfiIndex *index)
{
	if (!index)
		return 0;
	return sizeof(*index) + debug_frame_of(index).size +
	       (index->own_list ? index->count * sizeof(*index->own_list) : 0);
}

static int compare_functions(const void *first, const void *second)
{
	const struct listed_function *a = first, *b = second;
	return (a->start > b->start) - (a->start < b->start);
}

/* The FDE of a function that the linker dropped stays in .debug_frame, with the address 0. */
static bool describes_code(const struct code_file *file, const struct fde *fde)
{
	for (unsigned i = 0; fde->start && fde->size && i < file->segment_count; i++) {
		const struct load_segment *segment = &file->segments[i];
		uint64_t into = fde->start - segment->address;
		if (segment->executable && into < segment->size &&
		    fde->size <= segment->size - into)
			return true;
	}
	return false;
}

static size_t entry_cost(uint64_t position, uint64_t next)
{
	return FDE_COST + MIN(next - position, FDE_SIZE_MAX);
}

/* It passes over end marks, since BOLT leaves one between the new entries and the old. */
static CfiIndex *list_functions(const struct code_file *file, uint64_t position, uint64_t size,
				GBytes *debug_frame, size_t *cost)
{
	CfiIndex *index = g_new(CfiIndex, 1);
	*index = (CfiIndex){ file->segments[0].address, position, .debug_frame = debug_frame };
	g_auto(CfiReader) reader = cfi_reader_over(file, debug_frame_of(index));
	g_autoptr(GArray) list = g_array_new(false, false, sizeof(struct listed_function));
	size = MIN(size, INDEXED_SECTION_MAX);
	for (uint64_t next, left = INDEXED_ENTRIES_MAX;
	     left && position - index->position_base < size && position != UINT64_MAX;
	     position = next, left--) {
		struct fde fde;
		bool is_fde = cfi_read_fde(&reader, position, &next, &fde);
		*cost += entry_cost(position, next);
		if (!is_fde || !describes_code(file, &fde) ||
		    fde.start - index->start_base > INT32_MAX)
			continue;
		struct listed_function function = { (int32_t)(fde.start - index->start_base),
						    (int32_t)(position - index->position_base) };
		g_array_append_val(list, function);
	}
	g_array_sort(list, compare_functions);
	index->count = list->len;
	index->own_list = g_memdup2(list->data, list->len * sizeof(*index->own_list));
	return index;
}

CfiIndex *cfi_index_of_eh_frame(const struct code_file *file, Elf *elf, size_t *cost)
{
	struct eh_frame_hdr header = eh_frame_hdr_read(elf, file->fd);
	CfiIndex linkers = { header.address, header.address, header.count, header.list_address };
	if (header.count)
		return g_memdup2(&linkers, sizeof(linkers));
	GElf_Shdr section;
	if (elf_section_named(elf, ".eh_frame", &section))
		return list_functions(file, section.sh_addr, section.sh_size, NULL, cost);
	return header.eh_frame
		       ? list_functions(file, header.eh_frame, INDEXED_SECTION_MAX, NULL, cost)
		       : NULL;
}

/* The sizes are checked first, since libelf allocates whatever a section claims. */
static Elf_Scn *unpacked_debug_frame(Elf *elf, size_t *cost)
{
	GElf_Shdr header;
	GElf_Chdr packing;
	Elf_Scn *section = elf_section_named(elf, ".debug_frame", &header);
	bool old_style = !section;
	if (old_style)
		section = elf_section_named(elf, ".zdebug_frame", &header);
	if (!section || header.sh_size > INDEXED_SECTION_MAX)
		return NULL;

	bool packed = old_style || header.sh_flags & SHF_COMPRESSED;
	uint64_t size = header.sh_size;
	if (old_style)
		size = dwelf_scn_gnu_compressed_size(section);
	else if (packed)
		size = gelf_getchdr(section, &packing) ? packing.ch_size : UINT64_MAX;
	*cost += header.sh_size / BYTES_READ_FOR_ONE;
	if (size > INDEXED_SECTION_MAX)
		return NULL;
	*cost += size / BYTES_READ_FOR_ONE;
	if (packed &&
	    (old_style ? elf_compress_gnu(section, 0, 0) : elf_compress(section, 0, 0)) <= 0)
		return NULL;
	return section;
}

CfiIndex *cfi_index_of_debug_frame(const struct code_file *file, Elf *elf, size_t *cost)
{
	struct span bytes = elf_section_bytes(unpacked_debug_frame(elf, cost));
	return bytes.size ? list_functions(file, 0, bytes.size, g_bytes_new(bytes.data, bytes.size),
					   cost)
			  : NULL;
}

static struct listed_function function_at(const CfiIndex *index, FileWindow *window, uint32_t i)
{
	if (index->own_list)
		return index->own_list[i];
	struct listed_function function;
	struct cursor entry = cursor_over(file_window_read(
		window, index->list_address + i * sizeof(function), sizeof(function)));
	cursor_copy(&entry, &function, sizeof(function));
	return function;
}

/* How many functions start at or before the address. */
static uint32_t count_up_to(const CfiIndex *index, FileWindow *window, uint64_t address)
{
	uint32_t low = 0, high = index->count;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		if (index->start_base + function_at(index, window, middle).start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

size_t cfi_index_add_rows(const CfiIndex *index, const struct code_file *file,
			  const struct code *code, TableBuilder *builder)
{
	if (!index)
		return 0;
	g_auto(FileWindow) window = { file };
	g_auto(CfiReader) reader = cfi_reader_over(file, debug_frame_of(index));
	uint32_t i = count_up_to(index, &window, code->address);
	size_t cost = 0;
	for (i -= MIN(i, EARLIER_FUNCTIONS); i < index->count && cost < PAGE_CFI_SIZE_MAX; i++) {
		struct listed_function function = function_at(index, &window, i);
		if (index->start_base + function.start >= code->address + code->bytes.size)
			break;
		uint64_t position = index->position_base + function.fde, next;
		struct fde fde;
		if (cfi_read_fde(&reader, position, &next, &fde) && describes_code(file, &fde))
			cfi_add_rows(builder, &reader.cie, &fde, code_offset_of(code, fde.start));
		cost += entry_cost(position, next);
	}
	return cost;
}
