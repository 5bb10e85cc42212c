#include "collector/symbols/symbol_table.h"

struct entry {
	uint64_t start;
	uint32_t size;
	uint32_t name;
};

/* One block: the entries, then their names. */
struct symbol_table {
	size_t bytes;
	uint64_t base;
	uint32_t count;
	char *names;
	struct entry entries[];
};

static _Atomic uint64_t bytes_in_all;

SymbolTable *symbol_table_new(const struct symbol *symbols, uint32_t count)
{
	size_t bytes = sizeof(SymbolTable) + count * sizeof(struct entry);
	for (uint32_t i = 0; i < count; i++)
		bytes += strlen(symbols[i].name) + 1;

	SymbolTable *table = g_atomic_rc_box_alloc(bytes);
	bytes_in_all += bytes;
	table->bytes = bytes;
	table->base = 0;
	table->count = count;
	table->names = (char *)&table->entries[count];
	char *name = table->names;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t size = MIN(symbols[i].end - symbols[i].start, UINT32_MAX);
		table->entries[i] = (struct entry){ symbols[i].start, size, name - table->names };
		name = stpcpy(name, symbols[i].name) + 1;
	}
	return table;
}

SymbolTable *symbol_table_ref(SymbolTable *table)
{
	return g_atomic_rc_box_acquire(table);
}

static void symbol_table_clear(void *table)
{
	bytes_in_all -= ((SymbolTable *)table)->bytes;
}

void symbol_table_unref(SymbolTable *table)
{
	if (table)
		g_atomic_rc_box_release_full(table, symbol_table_clear);
}

uint64_t symbol_tables_bytes_in_all(void)
{
	return bytes_in_all;
}

SymbolTable *symbol_table_merge(const SymbolTable *first, const SymbolTable *second)
{
	g_autofree struct symbol *merged = g_new(struct symbol, first->count + second->count + 1);
	uint32_t count = 0, next = 0;
	for (uint32_t i = 0; i < second->count; i++) {
		struct symbol added = symbol_table_at(second, i);
		while (next < first->count && symbol_table_at(first, next).end <= added.start)
			merged[count++] = symbol_table_at(first, next++);
		if (next == first->count || first->entries[next].start >= added.end)
			merged[count++] = added;
	}
	while (next < first->count)
		merged[count++] = symbol_table_at(first, next++);
	return symbol_table_new(merged, count);
}

uint64_t symbol_table_base(const SymbolTable *table)
{
	return table->base;
}

void symbol_table_set_base(SymbolTable *table, uint64_t base)
{
	table->base = base;
}

size_t symbol_table_bytes(const SymbolTable *table)
{
	return table->bytes;
}

uint32_t symbol_table_count(const SymbolTable *table)
{
	return table->count;
}

struct symbol symbol_table_at(const SymbolTable *table, uint32_t index)
{
	const struct entry *entry = &table->entries[index];
	return (struct symbol){ entry->start, entry->start + entry->size,
				table->names + entry->name };
}

bool symbol_table_find(const SymbolTable *table, uint64_t offset, uint32_t *index)
{
	uint32_t low = 0, high = table->count;
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		if (table->entries[middle].start <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == 0 || offset - table->entries[low - 1].start >= table->entries[low - 1].size)
		return false;
	*index = low - 1;
	return true;
}

static void release(void *table)
{
	symbol_table_unref(table);
}

GBytes *symbol_table_wrap(SymbolTable *table)
{
	return g_bytes_new_with_free_func(table, symbol_table_bytes(table), release, table);
}

SymbolTable *symbol_table_unwrap(GBytes *wrapped)
{
	return symbol_table_ref((SymbolTable *)g_bytes_get_data(wrapped, NULL));
}
