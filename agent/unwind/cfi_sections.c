#include "agent/unwind/cfi_sections.h"

#include <elfutils/libdwelf.h>

#include "agent/unwind/cfi_entries.h"
#include "shared/files.h"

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
