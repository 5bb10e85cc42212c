/* The names of a JIT module, from all parts that have come: see shared/symbols/jit_part.h. */
#pragma once

#include "collector/store/catalog.h"
#include "collector/store/objects.h"
#include "collector/symbols/symbol_table.h"
#include "collector/symbols/table_cache.h"

/* *table is NULL if there is no part yet. */
struct error *jit_parts_read(Catalog *catalog, Objects *objects, TableCache *cache,
			     const struct module_id *module, SymbolTable **table);

/* The functions on which the tables (SymbolTable) do not disagree. */
SymbolTable *jit_parts_join(const GPtrArray *tables);
