#include "agent/symbols/eh_frame.h"

#include <dwarf.h>

#include "shared/files.h"

enum {
	ENCODING_FORMAT = 0x0f,
	ENCODING_BASE = 0x70,
	HEADER_SIZE_MAX = 20,
};

uint64_t eh_frame_read_number(struct cursor *cursor, uint8_t encoding, unsigned word_size)
{
	switch (encoding & ENCODING_FORMAT) {
	case DW_EH_PE_absptr:
		return word_size == 8 ? cursor_u64(cursor) : cursor_u32(cursor);
	case DW_EH_PE_uleb128:
		return cursor_uleb128(cursor);
	case DW_EH_PE_sleb128:
		return cursor_sleb128(cursor);
	case DW_EH_PE_udata2:
		return cursor_u16(cursor);
	case DW_EH_PE_sdata2:
		return (int16_t)cursor_u16(cursor);
	case DW_EH_PE_udata4:
		return cursor_u32(cursor);
	case DW_EH_PE_sdata4:
		return (int32_t)cursor_u32(cursor);
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_u64(cursor);
	default:
		cursor->overrun = true;
		return 0;
	}
}

uint64_t eh_frame_read_address(struct cursor *cursor, uint64_t position, uint8_t encoding,
			       unsigned word_size)
{
	uint64_t here = position + cursor->offset;
	uint64_t value = eh_frame_read_number(cursor, encoding, word_size);
	if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
		return here + value;
	cursor->overrun |= (encoding & ENCODING_BASE) != DW_EH_PE_absptr;
	return value;
}

/* The process finds the header by its address, so a loadable segment says where it lies. */
static bool find_header(Elf *elf, GElf_Phdr *header)
{
	for (int i = 0; header->p_type != PT_GNU_EH_FRAME; i++)
		if (!gelf_getphdr(elf, i, header))
			return false;
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		uint64_t into = header->p_vaddr - segment.p_vaddr;
		if (segment.p_type != PT_LOAD || into >= segment.p_filesz)
			continue;
		header->p_offset = segment.p_offset + into;
		header->p_filesz = MIN(header->p_filesz, segment.p_filesz - into);
		return (header->p_offset | header->p_filesz) <= INT64_MAX / 2;
	}
	return false;
}

static bool read_at(int fd, uint64_t offset, void *out, size_t size)
{
	g_autoptr(Error) err = fd_read_at(fd, offset, out, size, ".eh_frame_hdr");
	return !err;
}

struct eh_frame_hdr eh_frame_hdr_read(Elf *elf, int fd)
{
	GElf_Phdr segment = { 0 };
	uint8_t bytes[HEADER_SIZE_MAX];
	if (!find_header(elf, &segment))
		return (struct eh_frame_hdr){ 0 };
	struct cursor fields =
		cursor_over((struct span){ bytes, MIN(segment.p_filesz, sizeof(bytes)) });
	if (!read_at(fd, segment.p_offset, bytes, fields.input.size) || cursor_u8(&fields) != 1)
		return (struct eh_frame_hdr){ 0 };

	unsigned word_size = gelf_fsize(elf, ELF_T_ADDR, 1, EV_CURRENT);
	uint8_t address_encoding = cursor_u8(&fields), count_encoding = cursor_u8(&fields),
		list_encoding = cursor_u8(&fields);
	struct eh_frame_hdr header = { segment.p_vaddr };
	header.eh_frame =
		eh_frame_read_address(&fields, header.address, address_encoding, word_size);
	if (fields.overrun)
		return (struct eh_frame_hdr){ 0 };
	uint64_t count = eh_frame_read_address(&fields, header.address, count_encoding, word_size);
	header.list_address = segment.p_vaddr + fields.offset;
	header.list_offset = segment.p_offset + fields.offset;
	uint64_t room = MIN(segment.p_filesz - fields.offset, UINT32_MAX);
	if (!fields.overrun && list_encoding == (DW_EH_PE_datarel | DW_EH_PE_sdata4) &&
	    count <= room / sizeof(struct listed_function))
		header.count = count;
	return header;
}

FunctionList function_list_load(Elf *elf, int fd)
{
	struct eh_frame_hdr header = eh_frame_hdr_read(elf, fd);
	if (!header.count || header.count > LOADED_FUNCTIONS_MAX)
		return (FunctionList){ 0 };
	g_autofree struct listed_function *functions = g_new(struct listed_function, header.count);
	if (!read_at(fd, header.list_offset, functions, header.count * sizeof(*functions)))
		return (FunctionList){ 0 };
	for (uint32_t i = 1; i < header.count; i++)
		if (functions[i].start < functions[i - 1].start)
			return (FunctionList){ 0 };
	return (FunctionList){ header.address, header.count, g_steal_pointer(&functions) };
}

void function_list_clear(FunctionList *list)
{
	g_free(list->functions);
	*list = (FunctionList){ 0 };
}

struct function_extent function_list_at(const FunctionList *list, uint32_t index)
{
	const struct listed_function *function = &list->functions[index];
	return (struct function_extent){ list->base + function->start,
					 (int64_t)function[1].start - function->start,
					 list->base + function->fde, index };
}

static int compare_with_function(const void *key, const void *item)
{
	const struct listed_function *function = item;
	int64_t offset = *(const int64_t *)key;
	return offset < function[0].start ? -1 : offset >= function[1].start;
}

struct function_extent function_list_find(const FunctionList *list, uint64_t address)
{
	if (list->count < 2)
		return (struct function_extent){ 0 };
	int64_t offset = (int64_t)(address - list->base);
	const struct listed_function *found = bsearch(&offset, list->functions, list->count - 1,
						      sizeof(*found), compare_with_function);
	return found ? function_list_at(list, found - list->functions)
		     : (struct function_extent){ 0 };
}
