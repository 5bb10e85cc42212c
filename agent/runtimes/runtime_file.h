/* Reads symbols and data from a runtime's file. Addresses are the file's own, without a bias. */
#pragma once

#include "agent/runtimes/runtime.h"

struct file_symbol {
	uint64_t address, size; /* for a thread-local variable, its offset in the file's block */
};

/* Returns false to stop. */
typedef bool symbol_visitor(void *context, const char *name, struct file_symbol symbol);

/* Visits the defined symbols of the table SHT_DYNSYM or SHT_SYMTAB. False if it was stopped. */
bool runtime_file_visit(const struct runtime_file *file, unsigned table, symbol_visitor *visitor,
			void *context);

/* Searches the dynamic symbols, then the others. All zero if there is none. */
struct file_symbol runtime_file_symbol(const struct runtime_file *file, const char *name);

/* What the file holds for these addresses. Pointers are not relocated. */
bool runtime_file_read(const struct runtime_file *file, uint64_t address, void *out, size_t size);
