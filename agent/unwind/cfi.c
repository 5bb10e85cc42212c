#include "agent/unwind/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>

#include "shared/files.h"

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

static CfiSection *section_new(const struct architecture *architecture, uint64_t size)
{
	if (size == 0 || size > CFI_SECTION_MAX)
		return NULL;
	CfiSection *section = g_new(CfiSection, 1);
	*section = (CfiSection){ architecture, .bytes = g_malloc0(size + CFI_SECTION_PADDING),
				 .size = size };
	return section;
}

void cfi_section_free(CfiSection *section)
{
	if (section)
		g_free(section->bytes);
	g_free(section);
}

static CfiSection *read_loaded(int fd, const struct architecture *architecture, uint64_t offset,
			       uint64_t address, uint64_t size)
{
	g_autoptr(CfiSection) section = section_new(architecture, size);
	if (!section)
		return NULL;
	section->is_eh_frame = true;
	section->address = address;
	g_autoptr(Error) err = fd_read_at(fd, offset, section->bytes, size, "a binary");
	return err ? NULL : g_steal_pointer(&section);
}

/* The address of .eh_frame that .eh_frame_hdr gives, or 0. */
static uint64_t address_from_header(Elf *elf, int fd, const struct architecture *architecture)
{
	GElf_Phdr segment = { 0 };
	for (int i = 0; segment.p_type != PT_GNU_EH_FRAME; i++)
		if (!gelf_getphdr(elf, i, &segment))
			return 0;
	g_autoptr(CfiSection) header = read_loaded(fd, architecture, segment.p_offset,
						   segment.p_vaddr, MIN(segment.p_filesz, 16));
	if (!header)
		return 0;
	struct cursor fields = cursor_over((struct span){ header->bytes, header->size });
	uint8_t version = cursor_u8(&fields), encoding = cursor_u8(&fields);
	cursor_u16(&fields); /* how the search table is encoded */
	uint64_t address = cfi_read_address(header, &fields, encoding);
	return version == 1 && !fields.overrun ? address : 0;
}

/* Without section headers its size is unknown, but it has an end mark. */
static CfiSection *eh_frame_from_segments(Elf *elf, int fd, const struct architecture *architecture)
{
	uint64_t address = address_from_header(elf, fd, architecture);
	GElf_Phdr segment;
	for (int i = 0; address && gelf_getphdr(elf, i, &segment); i++) {
		uint64_t into = address - segment.p_vaddr;
		if (segment.p_type == PT_LOAD && into < segment.p_filesz)
			return read_loaded(fd, architecture, segment.p_offset + into, address,
					   MIN(segment.p_filesz - into, CFI_SECTION_MAX));
	}
	return NULL;
}

CfiSection *cfi_section_eh_frame(Elf *elf, int fd, const struct architecture *architecture)
{
	GElf_Shdr header;
	if (!elf_section_named(elf, ".eh_frame", &header))
		return eh_frame_from_segments(elf, fd, architecture);
	if (header.sh_type == SHT_NOBITS)
		return NULL;
	return read_loaded(fd, architecture, header.sh_offset, header.sh_addr, header.sh_size);
}

/* The sizes are checked first, since libelf allocates whatever a section claims. */
static Elf_Scn *unpacked_debug_frame(Elf *elf)
{
	GElf_Shdr header;
	GElf_Chdr packing;
	Elf_Scn *section = elf_section_named(elf, ".debug_frame", &header);
	bool old_style = !section;
	if (old_style)
		section = elf_section_named(elf, ".zdebug_frame", &header);
	if (!section || header.sh_size > CFI_SECTION_MAX)
		return NULL;

	bool usable = true;
	if (old_style) {
		ssize_t size = dwelf_scn_gnu_compressed_size(section);
		usable = size > 0 && size <= CFI_SECTION_MAX && elf_compress_gnu(section, 0, 0) > 0;
	} else if (header.sh_flags & SHF_COMPRESSED) {
		usable = gelf_getchdr(section, &packing) && packing.ch_size <= CFI_SECTION_MAX &&
			 elf_compress(section, 0, 0) > 0;
	}
	return usable ? section : NULL;
}

CfiSection *cfi_section_debug_frame(Elf *elf, const struct architecture *architecture)
{
	struct span bytes = elf_section_bytes(unpacked_debug_frame(elf));
	CfiSection *section = section_new(architecture, bytes.size);
	if (section)
		memcpy(section->bytes, bytes.data, bytes.size);
	return section;
}
