#include "collector/symbols/dwarf_file.h"

#include <dwarf.h>

#include "collector/symbols/dwarf_unit.h"

enum {
	/* libdw forgets nothing about a unit until it is closed. */
	REOPEN_BYTES = 4 << 20
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dwarf, dwarf_end)

static bool section_is_used(const char *name)
{
	return section_is_dwarf(name) &&
	       g_strv_contains(dwarf_line_sections, strchr(name, '_') + 1);
}

uint64_t dwarf_file_unpacked_size(Elf *elf)
{
	uint64_t size = 0;
	GElf_Shdr header;
	GElf_Chdr packing;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (gelf_getshdr(section, &header) &&
		    section_is_used(elf_section_name(elf, &header)) &&
		    gelf_getchdr(section, &packing))
			size += MIN(packing.ch_size, UINT32_MAX);
	}
	return size;
}

/* libdw would unpack every section that it knows, and open the path in .gnu_debugaltlink. */
static void hide_unused_sections(Elf *elf)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type == SHT_STRTAB ||
		    section_is_used(elf_section_name(elf, &header)))
			continue;
		header.sh_name = 0;
		gelf_update_shdr(section, &header);
	}
}

/* Converts some units from *offset on, and leaves it at the next, or at 0 after the last. */
static struct error *convert_units(Elf *elf, Dwarf *supplement, const struct layout *layout,
				   Dwarf_Off *offset, SourceWriter *writer, const char **problem)
{
	g_autoptr(Dwarf) dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);

	if (!dwarf)
		return error_new(ERROR_INVALID, "libdw cannot read it: %s", dwarf_errmsg(-1));
	if (supplement)
		dwarf_setalt(dwarf, supplement);
	for (Dwarf_Off start = *offset; *offset - start < REOPEN_BYTES;) {
		Dwarf_Off next = 0;
		size_t header_size = 0;
		Dwarf_Die die;

		if (dwarf_nextcu(dwarf, *offset, &next, &header_size, NULL, NULL, NULL) != 0 ||
		    next <= *offset) {
			if (*offset == 0)
				return error_new(ERROR_INVALID, "libdw finds no unit in it");
			*offset = 0;
			break;
		}
		if (dwarf_offdie(dwarf, *offset + header_size, &die) &&
		    (dwarf_tag(&die) == DW_TAG_compile_unit ||
		     dwarf_tag(&die) == DW_TAG_skeleton_unit))
			*problem = dwarf_unit_convert(&die, layout, writer) ?: *problem;
		*offset = next;
	}
	return NULL;
}

struct error *dwarf_file_convert(Elf *elf, Elf *supplement, const struct layout *layout,
				 GByteArray *table)
{
	g_autoptr(SourceWriter) writer = source_writer_new();
	g_autoptr(Dwarf) shared = NULL;
	Dwarf_Off offset = 0;
	const char *problem = NULL;

	hide_unused_sections(elf);
	if (supplement) {
		hide_unused_sections(supplement);
		shared = dwarf_begin_elf(supplement, DWARF_C_READ, NULL);
	}
	do
		TRY(convert_units(elf, shared, layout, &offset, writer, &problem));
	while (offset);
	source_writer_finish(writer, table);
	if (problem)
		return error_new(
			ERROR_INVALID,
			"libdw cannot read a line table (%s): it is damaged, or needs a larger --memory",
			problem);
	return NULL;
}
