#include "agent/unwind/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "agent/symbols/eh_frame.h"

void cfi_reader_clear(CfiReader *reader)
{
	file_window_clear(&reader->fdes);
	file_window_clear(&reader->cies);
}

static bool is_eh_frame(const CfiReader *reader)
{
	return reader->debug_frame.size == 0;
}

static struct span read_bytes(CfiReader *reader, FileWindow *window, uint64_t position, size_t size)
{
	if (is_eh_frame(reader))
		return file_window_read(window, position, size);
	struct cursor section = cursor_over(reader->debug_frame);
	cursor_span(&section, position);
	return cursor_span(&section, MIN(size, cursor_left(&section)));
}

struct entry_head {
	uint64_t size;   /* of the whole entry; 0 if it cannot be read */
	size_t own_size; /* of the length and the id */
	bool is_cie;
	uint64_t cie_position;
};

static struct entry_head read_head(CfiReader *reader, FileWindow *window, uint64_t position)
{
	struct cursor fields = cursor_over(read_bytes(reader, window, position, 20));
	uint64_t length = cursor_u32(&fields);
	bool wide = length == DWARF3_LENGTH_64_BIT;
	if (wide)
		length = cursor_u64(&fields);
	if (fields.overrun || length > UINT32_MAX)
		return (struct entry_head){ 0 };
	size_t id_offset = fields.offset;
	uint64_t id = wide ? cursor_u64(&fields) : cursor_u32(&fields);
	struct entry_head head = { id_offset + length, fields.offset };
	head.is_cie = is_eh_frame(reader) ? id == 0 : (uint32_t)id == DW_CIE_ID_32;
	head.cie_position = is_eh_frame(reader) ? position + id_offset - id : id;
	return head;
}

static bool read_augmentation(const Dwarf_CIE *entry, struct cie *cie)
{
	cie->sized_augmentation = entry->augmentation[0] == 'z';
	if (!cie->sized_augmentation)
		return entry->augmentation[0] == '\0';
	struct cursor data = cursor_over(
		(struct span){ entry->augmentation_data, entry->augmentation_data_size });
	/* The letters that are left out have no data: arm64's B and G. */
	for (const char *letter = entry->augmentation; *letter; letter++) {
		if (*letter == 'R')
			cie->address_encoding = cursor_u8(&data);
		else if (*letter == 'L')
			cursor_u8(&data);
		else if (*letter == 'P')
			eh_frame_read_number(&data, cursor_u8(&data), cie->architecture->word_size);
		else if (*letter == 'S')
			cie->signal_frame = true;
	}
	return !data.overrun;
}

/* libdw gets a copy that is followed by zeros. */
static bool parse_cie(CfiReader *reader, struct span bytes, Dwarf_CFI_Entry *entry)
{
	memcpy(reader->cie_bytes, bytes.data, bytes.size);
	memset(reader->cie_bytes + bytes.size, 0, CIE_SIZE_MAX - bytes.size);
	unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = reader->file->architecture.word_size == 8 ? ELFCLASS64 : ELFCLASS32,
		[EI_DATA] = ELFDATA2LSB,
	};
	Elf_Data data = { .d_buf = reader->cie_bytes, .d_size = bytes.size };
	uint64_t next;
	return dwarf_next_cfi(ident, &data, is_eh_frame(reader), 0, &next, entry) == 0 &&
	       dwarf_cfi_cie_p(entry) &&
	       entry->cie.initial_instructions <= entry->cie.initial_instructions_end;
}

static bool read_cie(CfiReader *reader, uint64_t position)
{
	if (reader->cie.architecture && reader->cie.position == position)
		return true;
	reader->cie = (struct cie){ 0 };
	struct entry_head head = read_head(reader, &reader->cies, position);
	if (!head.is_cie || head.size > CIE_SIZE_MAX)
		return false;
	struct span bytes = read_bytes(reader, &reader->cies, position, head.size);
	Dwarf_CFI_Entry entry;
	if (!bytes.size || !parse_cie(reader, bytes, &entry))
		return false;
	struct cie found = {
		.architecture = &reader->file->architecture,
		.position = position,
		.code_factor = entry.cie.code_alignment_factor,
		.data_factor = entry.cie.data_alignment_factor,
		.return_register = entry.cie.return_address_register,
		.instructions = { entry.cie.initial_instructions,
				  entry.cie.initial_instructions_end -
					  entry.cie.initial_instructions },
	};
	if (!read_augmentation(&entry.cie, &found))
		return false;
	reader->cie = found;
	return true;
}

bool cfi_read_fde(CfiReader *reader, uint64_t position, uint64_t *next, struct fde *fde)
{
	struct entry_head head = read_head(reader, &reader->fdes, position);
	if (!head.size || __builtin_add_overflow(position, head.size, next))
		*next = UINT64_MAX;
	if (head.size <= head.own_size || head.size > FDE_SIZE_MAX || head.is_cie ||
	    !read_cie(reader, head.cie_position))
		return false;

	const struct cie *cie = &reader->cie;
	struct cursor fields = cursor_over(read_bytes(reader, &reader->fdes, position, head.size));
	cursor_span(&fields, head.own_size);
	unsigned word_size = cie->architecture->word_size;
	fde->start = eh_frame_read_address(&fields, position, cie->address_encoding, word_size);
	fde->size = eh_frame_read_number(&fields, cie->address_encoding, word_size);
	if (cie->sized_augmentation)
		cursor_span(&fields, cursor_uleb128(&fields));
	fde->instructions_position = position + fields.offset;
	fde->instructions = cursor_rest(&fields);
	return !fields.overrun && fields.input.size == head.size;
}
