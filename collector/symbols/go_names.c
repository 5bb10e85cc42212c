#include "collector/symbols/elf_names.h"
#include "shared/symbols/go_table.h"

struct error *go_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	struct go_table table;
	struct go_function function;

	if (!go_table_open(elf, &table))
		return NULL;
	for (uint64_t i = 0; go_table_function(&table, i, &function); i++) {
		struct symbol symbol = { function.start, function.end, function.name };
		TRY(layout_place(layout, (struct candidate){ symbol, BINDING_GLOBAL }, list));
	}
	return NULL;
}
