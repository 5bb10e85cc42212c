/*
 * Collects symbols as a file lists them, and resolves their aliases, overlaps and unknown sizes as
 * perf does, to make a symbol table.
 */
#pragma once

#include "collector/symbols/symbol_table.h"

enum {
	SYMBOL_NAME_MAX = 16 << 10
};

/* Of several names for one address, a higher binding wins. */
enum binding {
	BINDING_WEAK,
	BINDING_LOCAL,
	BINDING_GLOBAL,
};

struct candidate {
	struct symbol symbol;
	enum binding binding;
	bool unsized; /* it reaches to the next symbol, and to its end at most */
};

typedef struct symbol_list SymbolList;

SymbolList *symbol_list_new(void);
void symbol_list_free(SymbolList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SymbolList, symbol_list_free)

/* Copies the name, up to SYMBOL_NAME_MAX. Fails once the list is larger than any real one. */
struct error *symbol_list_add(SymbolList *list, const struct candidate *candidate);

SymbolTable *symbol_list_finish(SymbolList *list);
