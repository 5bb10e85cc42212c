#include "shared/symbols/go_table.h"

#define MAGIC_GO_1_2 0xfffffffb
#define MAGIC_GO_1_16 0xfffffffa
#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1

enum {
	CODE_ALIGNMENT = 64,
	TEXT_MAX = 16 << 10,
	INLINED_CALL_SIZE = 16,
	/* Among a record's optional tables, and its funcdata. */
	CALL_RUNS_INDEX = 2,
	INLINES_INDEX = 3,
	/* The words of runtime.moduledata that hold the addresses of the code and the funcdata. */
	MODULE_TEXT_WORD = 22,
	MODULE_FUNCDATA_WORD = 40,
	MODULE_SEARCH_MAX = 16 << 20,
};

static uint64_t cursor_word(struct cursor *cursor, unsigned size)
{
	return size == 8 ? cursor_u64(cursor) : cursor_u32(cursor);
}

static struct cursor cursor_at(struct span input, uint64_t offset)
{
	struct cursor cursor = cursor_over(input);
	cursor_span(&cursor, offset);
	return cursor;
}

static struct span span_from(struct span input, uint64_t offset)
{
	struct cursor cursor = cursor_at(input, offset);
	return cursor_rest(&cursor);
}

static const char *text_at(struct span texts, uint64_t offset)
{
	struct span text = span_from(texts, offset);
	return text.size && memchr(text.data, '\0', MIN(text.size, TEXT_MAX))
		       ? (const char *)text.data
		       : NULL;
}

bool go_table_parse_header(struct span header, struct go_table *table, struct go_parts *parts)
{
	struct cursor cursor = cursor_over(header);
	uint32_t magic = cursor_u32(&cursor);
	cursor_span(&cursor, 2);
	unsigned quantum = cursor_u8(&cursor);
	unsigned pointer = cursor_u8(&cursor);
	if (pointer != 4 && pointer != 8)
		return false;
	*table = (struct go_table){ cursor_word(&cursor, pointer), pointer, pointer, quantum };
	*parts = (struct go_parts){ .pairs = cursor.offset };
	if (magic == MAGIC_GO_1_2)
		return !cursor.overrun;

	table->has_sources = magic == MAGIC_GO_1_20;
	table->relative = magic == MAGIC_GO_1_18 || magic == MAGIC_GO_1_20;
	if (!table->relative && magic != MAGIC_GO_1_16)
		return false;
	cursor_word(&cursor, pointer); /* the number of files */
	if (table->relative) {
		table->text = cursor_word(&cursor, pointer);
		table->word = 4;
	}
	parts->names = cursor_word(&cursor, pointer);
	parts->units = cursor_word(&cursor, pointer);
	parts->files = cursor_word(&cursor, pointer);
	parts->runs = cursor_word(&cursor, pointer);
	parts->pairs = parts->records = cursor_word(&cursor, pointer);
	return !cursor.overrun;
}

static bool go_table_parse(struct span section, struct go_table *table)
{
	struct go_parts parts;
	if (!go_table_parse_header(section, table, &parts))
		return false;
	table->section = section;
	table->names = span_from(section, parts.names);
	table->units = span_from(section, parts.units);
	table->files = span_from(section, parts.files);
	table->runs = span_from(section, parts.runs);
	table->pairs = span_from(section, parts.pairs);
	table->records = span_from(section, parts.records);
	return true;
}

/* Go 1.26 gives runtime.moduledata a section, and it starts with the address of the table. */
static uint64_t text_from_module(Elf *elf, const struct go_table *table)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, ".go.module", &header);
	if (!section || header.sh_size > MODULE_SEARCH_MAX)
		return 0;
	struct cursor cursor = cursor_over(elf_section_bytes(section));
	if (cursor_word(&cursor, table->pointer) != table->address)
		return 0;
	cursor_array(&cursor, MODULE_TEXT_WORD - 1, table->pointer);
	return cursor_word(&cursor, table->pointer);
}

bool go_table_find_text(Elf *elf, struct go_table *table, uint64_t code_size)
{
	if (!table->relative || table->text)
		return true;
	GElf_Shdr header;
	table->text = text_from_module(elf, table);
	/* Without a C linker, which puts other code around it, Go's code fills .text. */
	if (!table->text && elf_section_named(elf, ".text", &header) &&
	    header.sh_size - code_size < CODE_ALIGNMENT)
		table->text = header.sh_addr;
	return table->text != 0;
}

Elf_Scn *go_table_section(Elf *elf, GElf_Shdr *header)
{
	return elf_section_named(elf, ".gopclntab", header)
		       ?: elf_section_named(elf, ".data.rel.ro.gopclntab", header);
}

bool go_table_open(Elf *elf, struct go_table *table)
{
	GElf_Shdr header;
	if (!go_table_parse(elf_section_bytes(go_table_section(elf, &header)), table))
		return false;
	table->address = header.sh_addr;
	struct cursor pairs = cursor_over(table->pairs);
	cursor_array(&pairs, table->count, (size_t)2 * table->word);
	return go_table_find_text(elf, table, cursor_word(&pairs, table->word));
}

static uint32_t item_or(struct span list, size_t index, uint32_t absent)
{
	struct cursor cursor = cursor_at(list, index * sizeof(uint32_t));
	uint32_t item = cursor_u32(&cursor);
	return cursor.overrun ? absent : item;
}

static void read_sources(struct cursor *record, struct go_function *function)
{
	cursor_array(record, 3, sizeof(uint32_t)); /* arguments, defers and the stack's depth */
	function->file_runs = cursor_u32(record);
	function->line_runs = cursor_u32(record);
	uint32_t table_count = cursor_u32(record);
	function->unit = cursor_u32(record);
	function->start_line = cursor_u32(record);
	cursor_span(record, 3);
	unsigned funcdata_count = cursor_u8(record);
	function->call_runs =
		item_or(cursor_array(record, table_count, sizeof(uint32_t)), CALL_RUNS_INDEX, 0);
	function->inlines = item_or(cursor_array(record, funcdata_count, sizeof(uint32_t)),
				    INLINES_INDEX, GO_NO_INLINES);
}

bool go_table_function(const struct go_table *table, uint64_t index, struct go_function *function)
{
	struct cursor pairs = cursor_over(table->pairs);
	cursor_array(&pairs, index, (size_t)2 * table->word);
	*function = (struct go_function){ table->text + cursor_word(&pairs, table->word),
					  .inlines = GO_NO_INLINES };
	struct cursor record = cursor_at(table->records, cursor_word(&pairs, table->word));
	function->end = table->text + cursor_word(&pairs, table->word);
	cursor_word(&record, table->word); /* the entry again */
	function->name = text_at(table->names, cursor_u32(&record));
	if (table->has_sources)
		read_sources(&record, function);
	return index < table->count && !pairs.overrun && !record.overrun && function->name;
}

const char *go_table_file(const struct go_table *table, const struct go_function *function,
			  int32_t number)
{
	if (number < 0)
		return NULL;
	return text_at(table->files,
		       item_or(table->units, (size_t)function->unit + number, UINT32_MAX));
}

struct go_runs go_runs_open(const struct go_table *table, uint32_t position)
{
	struct span bytes = position ? span_from(table->runs, position) : (struct span){ 0 };
	return (struct go_runs){ cursor_over(bytes), table->quantum, 0, -1 };
}

static uint32_t cursor_base_128(struct cursor *cursor)
{
	uint32_t value = 0;
	for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 32; shift += 7) {
		byte = cursor_u8(cursor);
		value |= (byte & 0x7f) << shift;
	}
	return value;
}

/* A run is the change of the value in zigzag form, then its length. Only the first may be 0. */
bool go_runs_next(struct go_runs *runs)
{
	uint32_t change = cursor_base_128(&runs->cursor);
	if (change == 0 && runs->end > 0)
		return false;
	uint64_t end = runs->end + (uint64_t)cursor_base_128(&runs->cursor) * runs->quantum;
	if (runs->cursor.overrun || end > UINT32_MAX)
		return false;
	runs->value = (int32_t)((uint32_t)runs->value + (change >> 1 ^ -(change & 1)));
	runs->end = (uint32_t)end;
	return true;
}

bool go_table_inlined_call(const struct go_table *table, struct span inlines,
			   const struct go_function *function, uint32_t index,
			   struct go_inlined_call *call)
{
	struct cursor cursor =
		cursor_at(inlines, function->inlines + (uint64_t)index * INLINED_CALL_SIZE);
	uint32_t kind = cursor_u32(&cursor); /* one byte, and padding */
	call->name = text_at(table->names, cursor_u32(&cursor));
	call->caller_offset = cursor_u32(&cursor);
	call->start_line = cursor_u32(&cursor);
	return !cursor.overrun && kind <= UINT8_MAX && call->name &&
	       (call->name == (const char *)table->names.data || call->name[-1] == '\0') &&
	       call->caller_offset < function->end - function->start;
}

/* runtime.moduledata starts with the addresses of the table and of its names. 0 if not found. */
static uint64_t funcdata_address(Elf *elf, const struct go_table *table)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, ".go.module", &header)
				   ?: elf_section_named(elf, ".noptrdata", &header);
	if (!section || header.sh_size > MODULE_SEARCH_MAX)
		return 0;

	uint64_t names = table->address + table->section.size - table->names.size;
	struct cursor cursor = cursor_over(elf_section_bytes(section));
	for (uint64_t before = 0; !cursor.overrun;) {
		uint64_t word = cursor_word(&cursor, table->pointer);
		if (before == table->address && word == names) {
			cursor_array(&cursor, MODULE_FUNCDATA_WORD - 2, table->pointer);
			return cursor_word(&cursor, table->pointer);
		}
		before = word;
	}
	return 0;
}

static struct span bytes_at(Elf *elf, uint64_t address, uint64_t size, uint64_t *position)
{
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		uint64_t offset = address - segment.p_vaddr;
		if (segment.p_type != PT_LOAD || offset > segment.p_filesz ||
		    size > segment.p_filesz - offset)
			continue;
		*position = segment.p_offset + offset;
		Elf_Data *data = elf_getdata_rawchunk(elf, (int64_t)*position, size, ELF_T_BYTE);
		return data ? (struct span){ data->d_buf, size } : (struct span){ 0 };
	}
	return (struct span){ 0 };
}

struct span go_table_find_inlines(Elf *elf, const struct go_table *table, uint64_t *position)
{
	struct go_function last = { 0 };
	struct go_function function;
	struct go_inlined_call call;
	int32_t highest = -1;

	for (uint64_t i = 0; go_table_function(table, i, &function); i++) {
		if (function.inlines != GO_NO_INLINES && function.inlines >= last.inlines)
			last = function;
	}
	for (struct go_runs runs = go_runs_open(table, last.call_runs); go_runs_next(&runs);)
		highest = MAX(highest, runs.value);

	uint64_t address = highest < 0 ? 0 : funcdata_address(elf, table);
	uint64_t size = last.inlines + ((uint64_t)highest + 1) * INLINED_CALL_SIZE;
	if (!address || size > table->section.size)
		return (struct span){ 0 };

	/* Another version of Go may keep another address in that word. */
	struct span inlines = bytes_at(elf, address, size, position);
	for (int32_t i = 0; i <= highest; i++) {
		if (!go_table_inlined_call(table, inlines, &last, i, &call))
			return (struct span){ 0 };
	}
	return inlines;
}
