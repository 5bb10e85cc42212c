/*
 * Joins the uploaded parts of a JIT module into one symbol table. shared/symbols/jit_part.h
 * describes the parts.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/objects/objects.h"
#include "collector/symbols/symbol_table.h"
#include "collector/symbols/table_cache.h"

/* *table is NULL if there is no part yet. */
struct error *jit_parts_read(Catalog *catalog, Objects *objects, TableCache *cache,
			     const struct module_id *module, SymbolTable **table);

/* The functions on which the tables (SymbolTable) do not disagree. */
SymbolTable *jit_parts_join(const GPtrArray *tables);
