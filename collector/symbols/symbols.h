/* The symbol files that agents sent, and the names in them. Thread-safe. */
#pragma once

#include "collector/http/request.h"
#include "collector/store/catalog.h"
#include "collector/store/objects.h"
#include "shared/symbols/symbol_file.h"

typedef struct symbols Symbols;
typedef struct symbol_table SymbolTable;

/* Keeps at most about cache_bytes of tables in memory. */
Symbols *symbols_new(Catalog *catalog, Objects *objects, uint64_t cache_bytes);
void symbols_free(Symbols *symbols);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Symbols, symbols_free)

/* *table is NULL if there is no symbol file for module yet. */
struct error *symbols_get(Symbols *symbols, const struct module_id *module, SymbolTable **table);
void symbol_table_unref(SymbolTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SymbolTable, symbol_table_unref)

/* Symbols are in order of start, and do not overlap. Names live as long as the table. */
uint32_t symbol_table_count(const SymbolTable *table);
struct symbol symbol_table_at(const SymbolTable *table, uint32_t index);

/* False if no function holds offset. */
bool symbol_table_find(const SymbolTable *table, uint64_t offset, uint32_t *index);

/* A name as stock perf shows it: demangled, without parameters. The caller frees it. */
char *symbol_display_name(const char *name);
