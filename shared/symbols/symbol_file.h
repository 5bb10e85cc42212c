/*
 * Writes a symbol file from a list of functions. It is an ELF file with a build-id, symbols and no
 * code.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/module_id.h"

/* A function, at offsets as mapping_bias() defines them. */
struct symbol {
	uint64_t start, end;
	const char *name; /* as in the file: not demangled */
};

struct symbol_file_section {
	const char *name;
	uint64_t flags, size;
};

struct symbol_file {
	struct module_id module; /* its build-id, whatever the kind */
	const struct symbol *symbols;
	size_t count;
	/*
	 * Adds _text and _stext at offset 0, by which perf relocates a kernel image. Since perf
	 * takes address 0 for "unknown", such a file's addresses are its offsets plus a constant.
	 */
	bool kernel_image;
	uint64_t base;         /* that constant, in any other file */
	uint64_t offset_alias; /* what the recording adds to offsets, for perf to take off */
	/*
	 * Where the program's .gnu_debuglink leads to a file, perf takes the symbols from there,
	 * and gives up on all of them if this file lacks a section with the number of theirs.
	 */
	bool spare_sections;
	/* The caller appends their content to the file, in order and without gaps. */
	const struct symbol_file_section *extras;
	size_t extra_count;
};

/* Appends the file, which stock perf reads as .build-id/XX/REST/debug in its build-id cache. */
void symbol_file_encode(const struct symbol_file *file, GByteArray *out);

/* The same to a descriptor, without holding it in memory. */
struct error *symbol_file_write(const struct symbol_file *file, int fd);

/* Appends the content of a .note.gnu.build-id section. */
void symbol_file_put_note(GByteArray *out, const struct module_id *module);
