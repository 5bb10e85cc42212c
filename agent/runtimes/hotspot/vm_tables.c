#include "agent/runtimes/hotspot/vm_tables.h"

#include "agent/runtimes/runtime_file.h"

enum {
	ENTRIES_MAX = 4096, /* Java 11 to 25 have fewer than 900 in each table */
	NAME_SIZE_MAX = 256,
};

struct vm_tables {
	GHashTable *values;
	bool lacking;
};

static const char *const symbol_names[VM_TABLE_COUNT][VM_SYMBOL_COUNT] = {
	[VM_STRUCTS] = {
		[VM_ENTRIES] = "gHotSpotVMStructs",
		[VM_STRIDE] = "gHotSpotVMStructEntryArrayStride",
		[VM_TYPE_NAME] = "gHotSpotVMStructEntryTypeNameOffset",
		[VM_VALUE] = "gHotSpotVMStructEntryOffsetOffset",
		[VM_FIELD_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
		[VM_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
	},
	[VM_TYPES] = {
		[VM_ENTRIES] = "gHotSpotVMTypes",
		[VM_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
		[VM_TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
		[VM_VALUE] = "gHotSpotVMTypeEntrySizeOffset",
	},
};

bool vm_symbols_find(const struct runtime_file *file, struct vm_symbols *symbols)
{
	for (int table = 0; table < VM_TABLE_COUNT; table++) {
		for (int i = 0; i < VM_SYMBOL_COUNT && symbol_names[table][i]; i++) {
			symbols->at[table][i] =
				runtime_file_symbol(file, symbol_names[table][i]).address;
			if (!symbols->at[table][i])
				return false;
		}
	}
	return true;
}

static char *read_name(struct memory *memory, uint64_t pointer_at)
{
	return memory_string(memory, memory_u64(memory, pointer_at), NAME_SIZE_MAX);
}

static bool read_entry(VmTables *tables, struct memory *memory, enum vm_table table,
		       const uint64_t *shape, uint64_t entry)
{
	g_autofree char *type = read_name(memory, entry + shape[VM_TYPE_NAME]);
	g_autofree char *field = NULL;
	uint64_t value = memory_u64(memory, entry + shape[VM_VALUE]);
	if (table == VM_STRUCTS) {
		field = read_name(memory, entry + shape[VM_FIELD_NAME]);
		value = memory_u64(memory, entry + shape[VM_ADDRESS]) ?: value;
	}
	if (!type || (table == VM_STRUCTS && !field))
		return false;
	g_hash_table_insert(tables->values, g_strjoin("::", type, field, NULL),
			    g_memdup2(&value, sizeof(value)));
	return true;
}

static bool read_table(VmTables *tables, struct memory *memory, enum vm_table table,
		       const uint64_t *shape)
{
	for (uint64_t i = 0; i < ENTRIES_MAX; i++) {
		uint64_t entry = shape[VM_ENTRIES] + i * shape[VM_STRIDE], name;
		if (!memory_read(memory, entry + shape[VM_TYPE_NAME], &name, sizeof(name)))
			return false;
		if (!name)
			return i > 0;
		if (!read_entry(tables, memory, table, shape, entry))
			return false;
	}
	return false;
}

VmTables *vm_tables_read(const struct vm_symbols *symbols, uint64_t bias, struct memory *memory)
{
	g_autoptr(VmTables) tables = g_new0(VmTables, 1);
	tables->values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	for (int table = 0; table < VM_TABLE_COUNT; table++) {
		uint64_t shape[VM_SYMBOL_COUNT] = { 0 };
		for (int i = 0; i < VM_SYMBOL_COUNT && symbol_names[table][i]; i++)
			shape[i] = memory_u64(memory, symbols->at[table][i] + bias);
		if (!shape[VM_STRIDE] || !read_table(tables, memory, table, shape))
			return NULL;
	}
	return g_steal_pointer(&tables);
}

void vm_tables_free(VmTables *tables)
{
	g_hash_table_unref(tables->values);
	g_free(tables);
}

bool vm_tables_has(const VmTables *tables, const char *name)
{
	return g_hash_table_contains(tables->values, name);
}

uint64_t vm_tables_get(VmTables *tables, const char *names)
{
	g_auto(GStrv) each = g_strsplit(names, "|", 0);
	for (char **name = each; *name; name++) {
		const uint64_t *value = g_hash_table_lookup(tables->values, *name);
		if (value)
			return *value;
	}
	tables->lacking = true;
	return 0;
}

uint16_t vm_tables_get_small(VmTables *tables, const char *names, uint16_t limit)
{
	uint64_t value = vm_tables_get(tables, names);
	tables->lacking |= value >= limit;
	return value < limit ? value : 0;
}

bool vm_tables_sufficed(const VmTables *tables)
{
	return !tables->lacking;
}
