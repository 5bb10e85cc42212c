/*
 * Parses .gopclntab, the function table that Go's runtime keeps even in a stripped binary. It has a
 * header, then pairs of (entry address, offset of a record) and the end of the last function. The
 * input is untrusted.
 */
#pragma once

#include "shared/cursor.h"
#include "shared/symbols/elf_file.h"

/* In an agent's symbol file, a copy of the bytes that go_table_find_inlines() names. */
#define GO_INLINES_SECTION ".perfleet.goinlines"

#define GO_NO_INLINES UINT32_MAX

struct go_table {
	uint64_t count;
	unsigned pointer; /* its size */
	unsigned word;    /* the size of a pair's fields, and of a record's first */
	unsigned quantum; /* of the sizes of instructions */
	bool relative;    /* entries count from text */
	bool has_sources; /* Go 1.20 and later: functions know the lines on which they start */
	uint64_t text;    /* the address of runtime.text */
	uint64_t address;
	struct span section;
	struct span pairs, records, names, units, files, runs; /* each to the section's end */
};

Elf_Scn *go_table_section(Elf *elf, GElf_Shdr *header);

/* False if elf has none that can be used. The table lives as long as elf. */
bool go_table_open(Elf *elf, struct go_table *table);

/* Where the parts of a table start, from its own start. */
struct go_parts {
	uint64_t pairs, records, names, units, files, runs;
};

enum {
	GO_HEADER_SIZE_MAX = 72
};

/* For a reader that holds only pieces of the table. It leaves the address and the spans empty. */
bool go_table_parse_header(struct span header, struct go_table *table, struct go_parts *parts);

/*
 * Position-independent files and Go 1.26 leave text out of the header. code_size follows the last
 * pair. False if text cannot be told.
 */
bool go_table_find_text(Elf *elf, struct go_table *table, uint64_t code_size);

struct go_function {
	uint64_t start, end;
	const char *name;
	/* Only where the table has sources. */
	uint32_t start_line, unit;
	uint32_t file_runs, line_runs, call_runs;
	uint32_t inlines; /* where its inlined calls are listed, or GO_NO_INLINES */
};

/* False past the last, and for a broken one. */
bool go_table_function(const struct go_table *table, uint64_t index, struct go_function *function);

/* NULL if there is no such file in the function's compilation unit. */
const char *go_table_file(const struct go_table *table, const struct go_function *function,
			  int32_t number);

/* Reads a value for each run of a function's instructions. */
struct go_runs {
	struct cursor cursor;
	unsigned quantum;
	uint32_t end; /* of the run, from the function's start */
	int32_t value;
};

struct go_runs go_runs_open(const struct go_table *table, uint32_t position);
bool go_runs_next(struct go_runs *runs);

struct go_inlined_call {
	const char *name;
	uint32_t start_line;
	uint32_t caller_offset; /* of an instruction that has the source position of the call */
};

/* False if inlines has no such call of this function. */
bool go_table_inlined_call(const struct go_table *table, struct span inlines,
			   const struct go_function *function, uint32_t index,
			   struct go_inlined_call *call);

/*
 * The lists of inlined calls lie outside the table, among the compiler's other funcdata. Finds them
 * in a whole binary: *position is in the file. Empty if it cannot.
 */
struct span go_table_find_inlines(Elf *elf, const struct go_table *table, uint64_t *position);
