/*
 * Finds the function that holds an offset of one module. A table is immutable and reference-
 * counted, so any thread may use it.
 */
#pragma once

#include "shared/symbols/symbol_file.h"

typedef struct symbol_table SymbolTable;

/* Copies symbols, which are in order of start and do not overlap. */
SymbolTable *symbol_table_new(const struct symbol *symbols, uint32_t count);
SymbolTable *symbol_table_ref(SymbolTable *table);
void symbol_table_unref(SymbolTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SymbolTable, symbol_table_unref)

/* All of first, and those of second that overlap none of them. */
SymbolTable *symbol_table_merge(const SymbolTable *first, const SymbolTable *second);

/* The address that offset 0 has in the module's file; 0 unless its maker sets it before sharing. */
uint64_t symbol_table_base(const SymbolTable *table);
void symbol_table_set_base(SymbolTable *table, uint64_t base);

/* The memory that it takes. */
size_t symbol_table_bytes(const SymbolTable *table);

/* The memory of all tables in this process. */
uint64_t symbol_tables_bytes_in_all(void);

/* For a TableCache. Wrapping takes the table, and unwrapping gives a new reference. */
GBytes *symbol_table_wrap(SymbolTable *table);
SymbolTable *symbol_table_unwrap(GBytes *wrapped);

/* Symbols are in order of start, and do not overlap. Names live as long as the table. */
uint32_t symbol_table_count(const SymbolTable *table);
struct symbol symbol_table_at(const SymbolTable *table, uint32_t index);

/* False if no function holds offset. */
bool symbol_table_find(const SymbolTable *table, uint64_t offset, uint32_t *index);
