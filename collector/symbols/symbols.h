/*
 * Stores the symbol files that agents upload, and gives each module's tables of functions and of
 * source lines. query/exec/symbolizer.h names frames with them. Thread-safe.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/objects/objects.h"
#include "collector/store/store.h"
#include "collector/symbols/module_dwarf.h"
#include "collector/symbols/symbol_table.h"
#include "shared/symbols/demangle.h"

enum {
	SYMBOL_FILE_MAX = 1 << 30
};

typedef struct symbols Symbols;

/* Keeps at most about cache_bytes of tables in memory; reading DWARF may take 4 times that. */
Symbols *symbols_new(Catalog *catalog, Objects *objects, uint64_t cache_bytes);
void symbols_free(Symbols *symbols);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Symbols, symbols_free)

/* From now on, missing names and DWARF are fetched from the servers of fetcher_configure(). */
void symbols_use_servers(Symbols *symbols, Store *store);

/* *table is NULL if there is no symbol file for module yet. */
struct error *symbols_get(Symbols *symbols, const struct module_id *module, SymbolTable **table);

/*
 * The cache cannot free a table that somebody holds. So once the tables exceed the cache's size,
 * the holder of a further one has to pay for it. table may be NULL.
 */
size_t symbols_bytes_to_charge(const Symbols *symbols, const SymbolTable *table);

/*
 * For source_table_find(); NULL without DWARF or a Go table. ERROR_INVALID, ERROR_LIMIT and
 * ERROR_DAMAGED concern this module alone, and may come with a table that lacks something.
 */
struct error *symbols_get_source(Symbols *symbols, const struct module_id *module, GBytes **table);

/* *dwarf is NULL if there is none. */
struct error *symbols_get_dwarf(Symbols *symbols, const struct module_id *module,
				struct module_dwarf **dwarf);

struct wanted_symbols {
	bool layout; /* of the file that a host runs */
	bool dwarf;
};

/* Records that module is in use, and says what its stored files still lack. */
struct error *symbols_offer(Symbols *symbols, const struct module_id *module,
			    struct wanted_symbols *wanted);

/*
 * Checks the ELF file in fd, and keeps it durably if it has what module's stored files lack. It
 * replaces nothing, and may empty the file. reservation may be NULL.
 */
struct error *symbols_put(Symbols *symbols, Reservation *reservation,
			  const struct module_id *module, int fd, bool *stored);

/* The stored file that serves a debugger best, or with code the program itself if there is one. */
struct error *symbols_get_file(Symbols *symbols, const struct module_id *module, bool code,
			       GBytes **file);

/* Checks every symbol file, and prints each damaged one. ERROR_DAMAGED if there is any. */
struct error *symbols_verify(Catalog *catalog, Objects *objects);
