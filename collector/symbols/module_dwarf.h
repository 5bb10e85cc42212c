/* Extracts a module's stored DWARF as sections of a 64-bit ELF file, for perf and binutils. */
#pragma once

#include "collector/objects/objects.h"
#include "shared/symbols/symbol_file.h"

/* The name beside that file under which it looks for its supplement. */
#define SUPPLEMENT_FILE_NAME "dwz"

typedef struct module_dwarf {
	GArray *sections;   /* struct symbol_file_section */
	GPtrArray *content; /* GBytes: that of all sections, in order */
	GBytes *supplement; /* a whole file, or NULL */
} ModuleDwarf;

struct stored_files;

/* *dwarf is NULL if the files have none that can be passed on. */
struct error *module_dwarf_read(Objects *objects, const struct stored_files *stored,
				struct module_dwarf **dwarf);
void module_dwarf_free(struct module_dwarf *dwarf);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ModuleDwarf, module_dwarf_free)
