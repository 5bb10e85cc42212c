/* Reading a debug file's DWARF, and looking up in a source table that may be any bytes. */
#include "collector/symbols/dwarf_lines.h"
#include "collector/symbols/source_table.h"

enum {
	UNPACKED_MAX = 1 << 20,
	OFFSETS = 0x2000,
	OFFSET_STEP = 7,
};

static void look_up(struct span table)
{
	struct source_frame frames[INLINE_DEPTH_MAX];

	for (uint64_t offset = 0; offset < OFFSETS; offset += OFFSET_STEP) {
		unsigned count = source_table_find(table, offset, frames);

		for (unsigned i = 0; i < count; i++)
			g_assert(strlen(frames[i].function) < table.size &&
				 strlen(frames[i].file) < table.size);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree void *image = g_memdup2(data, size);
	g_autoptr(GByteArray) table = g_byte_array_new();
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open_memory(image, size, &elf);

	if (err) {
		look_up((struct span){ data, size });
		return 0;
	}
	elf_file_supplement(elf, NULL);
	if (dwarf_lines_uncompressed_size(elf) > UNPACKED_MAX)
		return 0;

	struct layout layout = layout_read(elf);
	/* The file doubles as the one with its split units. */
	g_autofree void *copy = g_memdup2(data, size);
	g_autoptr(Elf) supplement = NULL;
	g_assert(!elf_file_open_memory(copy, size, &supplement));
	err = dwarf_lines_convert(elf, supplement, &layout, table);
	look_up(span_of_array(table));
	return 0;
}
