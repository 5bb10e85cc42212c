/* Reads the tables in which a running HotSpot describes its own structs, for debuggers. */
#pragma once

#include "agent/runtimes/runtime.h"

enum vm_table {
	VM_STRUCTS,
	VM_TYPES,
	VM_TABLE_COUNT,
};

enum vm_symbol {
	VM_ENTRIES,
	VM_STRIDE,
	VM_TYPE_NAME,
	VM_VALUE, /* a field's offset, or a type's size */
	/* Only fields have these. */
	VM_FIELD_NAME,
	VM_ADDRESS,
	VM_SYMBOL_COUNT,
};

/* The variables that locate each table and describe its entries. */
struct vm_symbols {
	uint64_t at[VM_TABLE_COUNT][VM_SYMBOL_COUNT];
};

bool vm_symbols_find(const struct runtime_file *file, struct vm_symbols *symbols);

typedef struct vm_tables VmTables;

/* NULL if they cannot be read, as before the library is relocated. */
VmTables *vm_tables_read(const struct vm_symbols *symbols, uint64_t bias, struct memory *memory);
void vm_tables_free(VmTables *tables);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VmTables, vm_tables_free)

/* A name is "Type" for a size, and "Type::_field" for an offset or a static field's address. */
bool vm_tables_has(const VmTables *tables, const char *name);

/* The value of the first name that exists, of several with "|" between them. Otherwise 0. */
uint64_t vm_tables_get(VmTables *tables, const char *names);

/* The same for a value that must be below a limit. */
uint16_t vm_tables_get_small(VmTables *tables, const char *names, uint16_t limit);

/* Whether every value that was asked for was there, and within its limit. */
bool vm_tables_sufficed(const VmTables *tables);
