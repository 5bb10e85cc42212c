#include "collector/symbols/dwarf_lines.h"

#include <dwarf.h>

#include "collector/symbols/source_writer.h"
#include "collector/symbols/split_units.h"

enum {
	/* libdw forgets nothing about a unit until it is closed. */
	REOPEN_BYTES = 4 << 20,
	NESTING_MAX = 1024,
	/* Linkers move what they discard to address 0, or in a list of ranges to 1. */
	DISCARDED_ADDRESS_MAX = 1,
};

/* Addresses of a scope. */
struct range {
	uint64_t start, end;
	uint32_t scope, depth;
};

/* A row of the line table, which holds up to the next row's address. */
struct line {
	uint64_t address;
	uint32_t file, number;
};

struct conversion {
	const struct layout *layout;
	SourceWriter *writer;
	SplitUnits *split;
	const char *problem; /* libdw's message, if it cannot read a line table */
	unsigned missing_units;
};

struct unit {
	const SplitUnits *split; /* NULL unless the functions are in a split unit */
	const struct layout *layout;
	SourceWriter *writer;
	const char *directory;
	Dwarf_Files *files;
	size_t file_count;
	uint32_t *file_texts; /* 0 until one is needed */
	GArray *ranges, *lines;
	uint64_t discarded_end; /* lines below it may be those of discarded code */
};

/* Without "." and "..", so that a header has one name however it was reached. */
static char *source_path(const char *directory, const char *name)
{
	/* libdw has put the directory before some names already. */
	bool whole = name[0] == '/' || !directory || !*directory ||
		     (g_str_has_prefix(name, directory) && name[strlen(directory)] == '/');
	g_autofree char *joined = whole ? g_strdup(name) : g_build_filename(directory, name, NULL);
	g_autofree char *plain = g_canonicalize_filename(joined, "/");

	return g_strdup(plain + (joined[0] != '/'));
}

static uint32_t file_text(struct unit *unit, uint64_t index)
{
	if (index >= unit->file_count)
		return 0;

	const char *name =
		unit->file_texts[index] ? NULL : dwarf_filesrc(unit->files, index, NULL, NULL);
	/* Before DWARF 5, file 0 is none, which libdw calls "???". */
	if (name && !g_str_equal(name, "???")) {
		g_autofree char *path = source_path(unit->directory, name);
		unit->file_texts[index] = source_writer_text(unit->writer, path);
	}
	return unit->file_texts[index];
}

/* Both also look in the function's declaration, and in what it is an inlined copy of. */
static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static uint64_t number_attribute(Dwarf_Die *die, unsigned name, uint64_t absent)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &value) == 0 ? value
											 : absent;
}

static uint32_t scope_add(struct unit *unit, Dwarf_Die *die, uint32_t parent)
{
	struct source_scope scope = { .parent = parent,
				      .start_line = number_attribute(die, DW_AT_decl_line, 0) };

	/* A compiled function has its name from the symbol table. */
	if (parent) {
		const char *name = text_attribute(die, DW_AT_linkage_name)
					   ?: text_attribute(die, DW_AT_MIPS_linkage_name)
					   ?: text_attribute(die, DW_AT_name);

		scope.function = source_writer_text(unit->writer, name);
		scope.call_file =
			file_text(unit, number_attribute(die, DW_AT_call_file, UINT64_MAX));
		scope.call_line = number_attribute(die, DW_AT_call_line, 0);
	}
	return source_writer_scope(unit->writer, &scope);
}

static ptrdiff_t read_range(const struct unit *unit, Dwarf_Die *die, ptrdiff_t at, Dwarf_Addr *base,
			    struct range *range)
{
	return unit->split
		       ? split_units_ranges(unit->split, die, at, base, &range->start, &range->end)
		       : dwarf_ranges(die, at, base, &range->start, &range->end);
}

/* The function's scope, or 0 if it has no code. */
static uint32_t function_add(struct unit *unit, Dwarf_Die *die, uint32_t parent, unsigned depth)
{
	struct range range = { .depth = depth };
	Dwarf_Addr base = 0;

	for (ptrdiff_t at = 0; (at = read_range(unit, die, at, &base, &range)) > 0;) {
		if (range.start <= DISCARDED_ADDRESS_MAX) {
			unit->discarded_end = MAX(unit->discarded_end, range.end);
		} else if (range.start < range.end) {
			range.scope = range.scope ?: scope_add(unit, die, parent);
			g_array_append_val(unit->ranges, range);
		}
	}
	return range.scope;
}

static void children_add(struct unit *unit, Dwarf_Die *owner, uint32_t scope, unsigned depth)
{
	Dwarf_Die die;

	if (depth == NESTING_MAX || dwarf_child(owner, &die) != 0)
		return;
	do {
		int tag = dwarf_tag(&die);
		uint32_t inner = scope;

		if (tag == DW_TAG_subprogram)
			inner = function_add(unit, &die, 0, depth);
		else if (tag == DW_TAG_inlined_subroutine && scope)
			inner = function_add(unit, &die, scope, depth);
		/* Even types and functions without code may hold functions, such as lambdas. */
		children_add(unit, &die, inner, depth + 1);
	} while (dwarf_siblingof(&die, &die) == 0);
}

/* libdw gives them in order of address, with the end of one sequence before the next's start. */
static void lines_add(struct unit *unit, Dwarf_Die *die)
{
	Dwarf_Lines *lines = NULL;
	size_t count = 0;
	uint64_t ended_at = UINT64_MAX;

	if (dwarf_getsrclines(die, &lines, &count) != 0)
		return;
	for (size_t i = 0; i < count; i++) {
		Dwarf_Line *row = dwarf_onesrcline(lines, i);
		Dwarf_Files *files = NULL;
		struct line line = { 0 };
		size_t file = 0;
		int number = 0;
		bool ends = false;

		if (dwarf_lineaddr(row, &line.address) != 0 ||
		    dwarf_lineendsequence(row, &ends) != 0 || line.address < unit->discarded_end)
			continue;
		if (ends)
			ended_at = line.address;
		else if (dwarf_lineno(row, &number) == 0 &&
			 dwarf_line_file(row, &files, &file) == 0)
			line = (struct line){ line.address, file_text(unit, file), number };
		/* A sequence may have rows at its very end, which libdw sorts after that end. */
		if (ends || line.address != ended_at || dwarf_haspc(die, line.address) > 0)
			g_array_append_val(unit->lines, line);
	}
}

static void row_add(struct unit *unit, uint64_t start, uint64_t end, struct source_row row)
{
	struct symbol span = { start, end };

	if ((row.scope || row.line) && layout_translate(unit->layout, &span) &&
	    span.end <= UINT32_MAX) {
		row.offset = span.start;
		source_writer_row(unit->writer, row, span.end - span.start);
	}
}

static int compare_ranges(const void *first, const void *second)
{
	const struct range *a = first;
	const struct range *b = second;

	return (a->start > b->start) - (a->start < b->start);
}

/* Drops the open ranges that have ended, and lowers *next to where the first of the rest does. */
static uint32_t deepest_scope(GArray *open, uint64_t address, uint64_t *next)
{
	struct range deepest = { 0 };

	for (unsigned i = open->len; i-- > 0;) {
		struct range range = g_array_index(open, struct range, i);

		if (range.end <= address) {
			g_array_remove_index(open, i);
			continue;
		}
		*next = MIN(*next, range.end);
		if (!deepest.scope || range.depth > deepest.depth)
			deepest = range;
	}
	return deepest.scope;
}

/* Walks up the addresses, with a row wherever a line or a range starts or ends. */
static void rows_add(struct unit *unit)
{
	g_autoptr(GArray) open = g_array_new(false, false, sizeof(struct range));
	const struct range *ranges = (const struct range *)(void *)unit->ranges->data;
	const struct line *lines = (const struct line *)(void *)unit->lines->data;
	unsigned next_range = 0, next_line = 0;
	struct line line = { 0 };

	g_array_sort(unit->ranges, compare_ranges);
	for (uint64_t address = 0, next = 0; address != UINT64_MAX; address = next) {
		while (next_range < unit->ranges->len && ranges[next_range].start <= address)
			g_array_append_val(open, ranges[next_range++]);
		while (next_line < unit->lines->len && lines[next_line].address <= address)
			line = lines[next_line++];

		next = next_line < unit->lines->len ? lines[next_line].address : UINT64_MAX;
		if (next_range < unit->ranges->len)
			next = MIN(next, ranges[next_range].start);

		uint32_t scope = deepest_scope(open, address, &next);
		if (next != UINT64_MAX)
			row_add(unit, address, next,
				(struct source_row){ 0, scope, line.file, line.number });
	}
}

/* Skips what libdw cannot read. */
static void convert_unit(struct conversion *conversion, Dwarf_Die *die)
{
	g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(struct range));
	g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct line));
	struct unit unit = { .layout = conversion->layout,
			     .writer = conversion->writer,
			     .directory = text_attribute(die, DW_AT_comp_dir),
			     .ranges = ranges,
			     .lines = lines };
	Dwarf_Die split_root;

	if (dwarf_getsrcfiles(die, &unit.files, &unit.file_count) != 0) {
		unit.file_count = 0;
		if (dwarf_hasattr(die, DW_AT_stmt_list))
			conversion->problem = dwarf_errmsg(-1);
	}
	if (unit_is_skeleton(die)) {
		if (split_units_open(conversion->split, die, &split_root))
			unit.split = conversion->split;
		else
			conversion->missing_units++;
	}
	unit.file_texts = g_new0(uint32_t, unit.file_count);
	children_add(&unit, unit.split ? &split_root : die, 0, 0);
	lines_add(&unit, die);
	rows_add(&unit);
	g_free(unit.file_texts);
}

static bool section_is_used(const char *name)
{
	return section_is_dwarf(name) &&
	       g_strv_contains(dwarf_line_sections, strchr(name, '_') + 1);
}

uint64_t dwarf_lines_uncompressed_size(Elf *elf)
{
	uint64_t size = 0;
	GElf_Shdr header;
	GElf_Chdr compression;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (gelf_getshdr(section, &header) &&
		    section_is_used(elf_section_name(elf, &header)) &&
		    gelf_getchdr(section, &compression))
			size += MIN(compression.ch_size, UINT32_MAX);
	}
	return size;
}

/* libdw knows only zlib. Adds the content to contents, which must outlive its use. */
static void decompress_section(Elf *elf, Elf_Scn *section, GElf_Shdr *header, GPtrArray *contents)
{
	GBytes *content = dwarf_section_read(elf, section, UINT32_MAX);

	g_ptr_array_add(contents, content);
	elf_section_replace(section, span_of_bytes(content));
	header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
}

/* libdw would decompress every section that it knows, and open the path in .gnu_debugaltlink. */
static void prepare_sections(Elf *elf, GPtrArray *contents)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type == SHT_STRTAB)
			continue;
		if (!section_is_used(elf_section_name(elf, &header)))
			header.sh_name = 0;
		else if (header.sh_flags & SHF_COMPRESSED)
			decompress_section(elf, section, &header, contents);
		gelf_update_shdr(section, &header);
	}
}

/* Converts some units from *offset on, and leaves it at the next, or at 0 after the last. */
static struct error *convert_units(Elf *elf, Dwarf *supplement, struct conversion *conversion,
				   Dwarf_Off *offset)
{
	g_autoptr(Dwarf) dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);

	if (!dwarf)
		return error_new(ERROR_INVALID, "libdw cannot read it: %s", dwarf_errmsg(-1));
	if (supplement)
		dwarf_setalt(dwarf, supplement);
	for (Dwarf_Off start = *offset; *offset - start < REOPEN_BYTES;) {
		Dwarf_Off next = 0;
		size_t header_size = 0;
		Dwarf_Die die;

		if (dwarf_nextcu(dwarf, *offset, &next, &header_size, NULL, NULL, NULL) != 0 ||
		    next <= *offset) {
			if (*offset == 0)
				return error_new(ERROR_INVALID, "libdw finds no unit in it");
			*offset = 0;
			break;
		}
		if (dwarf_offdie(dwarf, *offset + header_size, &die) &&
		    (dwarf_tag(&die) == DW_TAG_compile_unit ||
		     dwarf_tag(&die) == DW_TAG_skeleton_unit))
			convert_unit(conversion, &die);
		*offset = next;
	}
	return NULL;
}

static struct error *conversion_problem(const struct conversion *conversion)
{
	if (conversion->problem)
		return error_new(
			ERROR_INVALID,
			"libdw cannot read a line table (%s): it is damaged, or needs a larger --memory",
			conversion->problem);
	if (conversion->missing_units)
		return error_new(
			ERROR_INVALID,
			"it was built with -gsplit-dwarf, and the .dwo files of %u units are "
			"missing: upload its .dwp file under the module's id",
			conversion->missing_units);
	return NULL;
}

struct error *dwarf_lines_convert(Elf *elf, Elf *supplement, const struct layout *layout,
				  GByteArray *table)
{
	g_autoptr(GPtrArray) contents =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	g_autoptr(SourceWriter) writer = source_writer_new();
	g_autoptr(Dwarf) shared = NULL;
	bool uses_dwz = elf_file_supplement(elf, NULL).size;
	Dwarf_Off offset = 0;

	prepare_sections(elf, contents);
	if (supplement && uses_dwz) {
		prepare_sections(supplement, contents);
		shared = dwarf_begin_elf(supplement, DWARF_C_READ, NULL);
	}

	g_autoptr(SplitUnits) split = split_units_new(elf, uses_dwz ? NULL : supplement);
	struct conversion conversion = { layout, writer, split };
	do
		TRY(convert_units(elf, shared, &conversion, &offset));
	while (offset);
	source_writer_finish(writer, table);
	return conversion_problem(&conversion);
}
