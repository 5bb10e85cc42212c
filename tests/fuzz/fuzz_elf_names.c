/* The collector's reading of an uploaded symbol file. */
#include "collector/symbols/elf_names.h"
#include "collector/symbols/go_lines.h"
#include "shared/symbols/demangle.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree void *image = g_memdup2(data, size);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open_memory(image, size, &elf);
	if (err)
		return 0;
	elf_file_build_id(elf);
	elf_contents(elf);
	struct layout layout = layout_read(elf);
	g_autoptr(SymbolTable) table = NULL;
	err = elf_names_read(elf, &layout, &table);

	uint64_t end = 0;
	for (uint32_t i = 0; !err && i < symbol_table_count(table); i++) {
		struct symbol symbol = symbol_table_at(table, i);
		uint32_t found = 0;
		g_assert(end <= symbol.start && symbol.start < symbol.end);
		g_assert(symbol_table_find(table, symbol.end - 1, &found) && found == i);
		end = symbol.end;
		g_free(demangle_symbol(symbol.name));
	}

	g_autoptr(GByteArray) lines = g_byte_array_new();
	error_free(go_lines_convert(elf, 1 << 20, lines));
	return 0;
}
