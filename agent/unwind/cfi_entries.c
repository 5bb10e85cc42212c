#include "agent/unwind/cfi_entries.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "agent/unwind/leb128.h"

enum {
	ENCODING_FORMAT = 0x0f,
	ENCODING_BASE = 0x70,
};

static uint64_t read_encoded(const CfiSection *section, struct cursor *cursor, uint8_t encoding)
{
	switch (encoding & ENCODING_FORMAT) {
	case DW_EH_PE_absptr:
		return section->architecture->word_size == 8 ? cursor_u64(cursor)
							     : cursor_u32(cursor);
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

uint64_t cfi_read_address(const CfiSection *section, struct cursor *cursor, uint8_t encoding)
{
	uint64_t here = section->address + (cursor->input.data - section->bytes) + cursor->offset;
	uint64_t value = read_encoded(section, cursor, encoding);
	if ((encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
		return here + value;
	cursor->overrun |= (encoding & ENCODING_BASE) != DW_EH_PE_absptr;
	return value;
}

static bool is_oversized_cie(const CfiSection *section, uint64_t offset)
{
	const uint8_t *at = section->bytes + offset;
	bool wide = load_u32(at) == DWARF3_LENGTH_64_BIT;
	uint64_t size = wide ? load_u64(at + 4) : load_u32(at);
	uint32_t id = load_u32(at + (wide ? 12 : 4));
	return size > CIE_SIZE_MAX && id == (section->is_eh_frame ? 0 : DW_CIE_ID_32);
}

/* Sets *next to what follows, even after a failure, and to UINT64_MAX if that is unknown. */
static bool read_entry(const CfiSection *section, uint64_t offset, uint64_t *next,
		       Dwarf_CFI_Entry *entry)
{
	*next = UINT64_MAX;
	if (offset >= section->size || is_oversized_cie(section, offset))
		return false;
	unsigned char ident[EI_NIDENT] = {
		[EI_CLASS] = section->architecture->word_size == 8 ? ELFCLASS64 : ELFCLASS32,
		[EI_DATA] = ELFDATA2LSB,
	};
	Elf_Data data = { .d_buf = section->bytes, .d_size = section->size };
	return dwarf_next_cfi(ident, &data, section->is_eh_frame, offset, next, entry) == 0;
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
			read_encoded(cie->section, &data, cursor_u8(&data));
		else if (*letter == 'S')
			cie->signal_frame = true;
	}
	return !data.overrun;
}

static bool read_cie(const CfiSection *section, uint64_t offset, struct cie *cie)
{
	if (cie->section == section && cie->offset == offset)
		return true;
	Dwarf_CFI_Entry entry;
	uint64_t next;
	if (!read_entry(section, offset, &next, &entry) || !dwarf_cfi_cie_p(&entry) ||
	    entry.cie.initial_instructions > entry.cie.initial_instructions_end)
		return false;
	struct cie found = {
		.section = section,
		.offset = offset,
		.code_factor = entry.cie.code_alignment_factor,
		.data_factor = entry.cie.data_alignment_factor,
		.return_register = entry.cie.return_address_register,
		.instructions = { entry.cie.initial_instructions,
				  entry.cie.initial_instructions_end -
					  entry.cie.initial_instructions },
	};
	if (!read_augmentation(&entry.cie, &found))
		return false;
	*cie = found;
	return true;
}

static bool read_fde(const Dwarf_FDE *entry, const struct cie *cie, struct fde *fde)
{
	struct cursor fields =
		cursor_over((struct span){ entry->start, entry->end - entry->start });
	fde->start = cfi_read_address(cie->section, &fields, cie->address_encoding);
	fde->size = read_encoded(cie->section, &fields, cie->address_encoding);
	if (cie->sized_augmentation)
		cursor_span(&fields, cursor_uleb128(&fields));
	fde->instructions = cursor_rest(&fields);
	return !fields.overrun;
}

bool cfi_next_fde(const CfiSection *section, uint64_t *offset, uint64_t *next, struct cie *cie,
		  struct fde *fde)
{
	for (; *offset < section->size; *offset = *next) {
		Dwarf_CFI_Entry entry;
		if (read_entry(section, *offset, next, &entry) && !dwarf_cfi_cie_p(&entry) &&
		    read_cie(section, entry.fde.CIE_pointer, cie) && read_fde(&entry.fde, cie, fde))
			return true;
	}
	return false;
}
