/*
 * Go's function table: a header, then pairs of (entry address, offset of a record) and the end of
 * the last function. A record starts with the entry again and the offset of the name.
 */
#include "collector/symbols/elf_names.h"
#include "shared/cursor.h"

#define MAGIC_GO_1_2 0xfffffffb
#define MAGIC_GO_1_16 0xfffffffa
#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1

enum {
	CODE_ALIGNMENT = 64
};

struct go_table {
	uint64_t count;
	unsigned word;     /* the size of a pair's fields, and of a record's first */
	bool relative;     /* entries count from text */
	uint64_t text;     /* the address of runtime.text */
	struct span pairs; /* these three reach to the end of the section */
	struct span records;
	struct span names;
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

static bool go_table_parse(struct span section, struct go_table *table)
{
	struct cursor cursor = cursor_over(section);
	uint32_t magic = cursor_u32(&cursor);
	cursor_span(&cursor, 3);
	unsigned pointer = cursor_u8(&cursor);
	if (pointer != 4 && pointer != 8)
		return false;
	*table = (struct go_table){ .count = cursor_word(&cursor, pointer), .word = pointer };
	if (magic == MAGIC_GO_1_2) {
		table->pairs = cursor_rest(&cursor);
		table->records = table->names = section;
		return true;
	}

	table->relative = magic == MAGIC_GO_1_18 || magic == MAGIC_GO_1_20;
	if (!table->relative && magic != MAGIC_GO_1_16)
		return false;
	cursor_word(&cursor, pointer); /* the number of files */
	if (table->relative) {
		table->text = cursor_word(&cursor, pointer);
		table->word = 4;
	}
	table->names = span_from(section, cursor_word(&cursor, pointer));
	cursor_array(&cursor, 3, pointer); /* units, files and lines */
	table->pairs = table->records = span_from(section, cursor_word(&cursor, pointer));
	return !cursor.overrun;
}

/*
 * Position-independent files and Go 1.26 leave text out. It is the start of .text if Go's code
 * fills that section, and cannot be told where a C linker has put other code around it.
 */
static bool go_table_find_text(Elf *elf, struct go_table *table)
{
	struct cursor cursor = cursor_over(table->pairs);
	cursor_array(&cursor, table->count, (size_t)2 * table->word);
	uint64_t size = cursor_word(&cursor, table->word);
	GElf_Shdr header;
	if (!elf_section_named(elf, ".text", &header) || header.sh_size - size >= CODE_ALIGNMENT)
		return false;
	table->text = header.sh_addr;
	return true;
}

struct error *go_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, ".gopclntab", &header);
	if (!section)
		section = elf_section_named(elf, ".data.rel.ro.gopclntab", &header);
	struct go_table table;
	if (!go_table_parse(elf_section_bytes(section), &table) ||
	    (table.relative && !table.text && !go_table_find_text(elf, &table)))
		return NULL;

	struct cursor pairs = cursor_over(table.pairs);
	uint64_t start = table.text + cursor_word(&pairs, table.word);
	for (uint64_t i = 0; i < table.count; i++) {
		struct cursor record = cursor_at(table.records, cursor_word(&pairs, table.word));
		uint64_t end = table.text + cursor_word(&pairs, table.word);
		cursor_word(&record, table.word);
		struct span name = span_from(table.names, cursor_u32(&record));
		if (pairs.overrun || record.overrun || !name.size ||
		    !memchr(name.data, '\0', MIN(name.size, SYMBOL_NAME_MAX)))
			break;
		struct symbol symbol = { start, end, (const char *)name.data };
		TRY(layout_place(layout, (struct candidate){ symbol, BINDING_GLOBAL }, list));
		start = end;
	}
	return NULL;
}
