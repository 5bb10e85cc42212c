/*
 * The agent calls this on files that any process can supply, outside a sandbox. So it reads the
 * units' first entries itself: libdw has no bound on its time or memory.
 */
#include "shared/symbols/split_dwarf.h"

#include <dwarf.h>

#include "shared/cursor.h"

enum {
	ABBREV_BYTES_SCANNED_MAX = 64 << 20,
	INDEX_COLUMNS_MAX = 16,
};

/* The columns of a package's index. Before version 5, the last is another section. */
static const uint32_t part_columns[SPLIT_PART_COUNT] = { 1, 3, 6, 8 };

struct attribute {
	uint64_t form, value;
	const char *text; /* with DW_FORM_string */
};

struct unit {
	uint32_t offset, size;
	unsigned version, offset_size, address_size;
	uint64_t id, str_offsets_base;
	struct attribute name, directory;
};

struct unit_reader {
	struct cursor info;
	struct span abbrev;
	uint64_t abbrev_scanned;
};

static uint64_t read_number(struct cursor *cursor, size_t size)
{
	uint64_t value = 0;

	cursor_copy(cursor, &value, MIN(size, sizeof(value)));
	return value;
}

/* Knows the forms that compilers use in a unit's first entry. Any other is an overrun. */
static struct attribute read_attribute(const struct unit *unit, struct cursor *entry, uint64_t form)
{
	static const uint8_t fixed_sizes[] = {
		[DW_FORM_data1] = 1,  [DW_FORM_data2] = 2,  [DW_FORM_data4] = 4,
		[DW_FORM_data8] = 8,  [DW_FORM_flag] = 1,   [DW_FORM_strx1] = 1,
		[DW_FORM_strx2] = 2,  [DW_FORM_strx3] = 3,  [DW_FORM_strx4] = 4,
		[DW_FORM_addrx1] = 1, [DW_FORM_addrx2] = 2, [DW_FORM_addrx3] = 3,
		[DW_FORM_addrx4] = 4,
	};

	switch (form) {
	case DW_FORM_string:
		return (struct attribute){ form, .text = cursor_string(entry) };
	case DW_FORM_addr:
		return (struct attribute){ form, read_number(entry, unit->address_size) };
	case DW_FORM_strp:
	case DW_FORM_line_strp:
	case DW_FORM_sec_offset:
		return (struct attribute){ form, read_number(entry, unit->offset_size) };
	case DW_FORM_udata:
	case DW_FORM_sdata:
	case DW_FORM_strx:
	case DW_FORM_addrx:
	case DW_FORM_rnglistx:
	case DW_FORM_GNU_str_index:
	case DW_FORM_GNU_addr_index:
		return (struct attribute){ form, cursor_uleb128(entry) };
	case DW_FORM_flag_present:
	case DW_FORM_implicit_const:
		return (struct attribute){ form };
	default:
		if (form < G_N_ELEMENTS(fixed_sizes) && fixed_sizes[form])
			return (struct attribute){ form, read_number(entry, fixed_sizes[form]) };
		entry->overrun = true;
		return (struct attribute){ 0 };
	}
}

/* False at the end of the abbreviation. */
static bool next_specification(struct cursor *abbrev, uint64_t *name, uint64_t *form)
{
	*name = cursor_uleb128(abbrev);
	*form = cursor_uleb128(abbrev);
	if (*form == DW_FORM_implicit_const)
		cursor_sleb128(abbrev);
	return *name || *form;
}

/* Leaves the cursor at the abbreviation's first attribute. */
static bool find_abbreviation(struct cursor *abbrev, uint64_t wanted)
{
	for (uint64_t code, name, form; (code = cursor_uleb128(abbrev));) {
		cursor_uleb128(abbrev); /* the tag */
		cursor_u8(abbrev);      /* whether it has children */
		if (code == wanted)
			return true;
		while (next_specification(abbrev, &name, &form))
			continue;
	}
	return false;
}

static void read_first_entry(struct cursor *abbrev, struct cursor *entry, struct unit *unit)
{
	if (!find_abbreviation(abbrev, cursor_uleb128(entry)))
		return;
	for (uint64_t name, form; !entry->overrun && next_specification(abbrev, &name, &form);) {
		struct attribute attribute = read_attribute(unit, entry, form);

		if (name == DW_AT_GNU_dwo_id)
			unit->id = attribute.value;
		else if (name == DW_AT_dwo_name || name == DW_AT_GNU_dwo_name)
			unit->name = attribute;
		else if (name == DW_AT_comp_dir)
			unit->directory = attribute;
		else if (name == DW_AT_str_offsets_base)
			unit->str_offsets_base = attribute.value;
	}
}

/* Leaves the id at 0 unless the unit is one half of a split unit. */
static void read_unit(struct unit_reader *reader, struct cursor *content, struct unit *unit)
{
	struct cursor abbrev = cursor_over(reader->abbrev);

	unit->version = cursor_u16(content);
	if (unit->version < 5) {
		cursor_span(&abbrev, read_number(content, unit->offset_size));
		unit->address_size = cursor_u8(content);
	} else {
		uint8_t type = cursor_u8(content);

		if (type != DW_UT_skeleton && type != DW_UT_split_compile)
			return;
		unit->address_size = cursor_u8(content);
		cursor_span(&abbrev, read_number(content, unit->offset_size));
		unit->id = cursor_u64(content);
	}

	size_t start = abbrev.offset;
	read_first_entry(&abbrev, content, unit);
	reader->abbrev_scanned += abbrev.offset - start;
}

static bool next_unit_with_id(struct unit_reader *reader, struct unit *unit)
{
	struct cursor *info = &reader->info;

	while (cursor_left(info) && reader->abbrev_scanned < ABBREV_BYTES_SCANNED_MAX) {
		*unit = (struct unit){ .offset = info->offset };

		uint64_t length = cursor_u32(info);
		bool wide = length == UINT32_MAX;
		struct cursor content =
			cursor_over(cursor_span(info, wide ? cursor_u64(info) : length));
		unit->offset_size = wide ? sizeof(uint64_t) : sizeof(uint32_t);
		unit->size = info->offset - unit->offset;
		read_unit(reader, &content, unit);
		if (unit->id)
			return true;
	}
	return false;
}

/* Read only if there is a skeleton, since those of other binaries can be large. */
struct strings {
	GBytes *plain, *line, *offsets;
};

static char *attribute_text(const struct strings *strings, const struct unit *unit,
			    struct attribute attribute)
{
	if (attribute.text || !attribute.form)
		return attribute.text ? g_strndup(attribute.text, strnlen(attribute.text, PATH_MAX))
				      : g_strdup("");

	uint64_t offset = attribute.value;
	if (attribute.form != DW_FORM_strp && attribute.form != DW_FORM_line_strp) {
		struct cursor offsets = cursor_over(span_of_bytes(strings->offsets));

		cursor_span(&offsets, unit->str_offsets_base);
		cursor_array(&offsets, attribute.value, unit->offset_size);
		offset = read_number(&offsets, unit->offset_size);
	}

	struct cursor section = cursor_over(span_of_bytes(
		attribute.form == DW_FORM_line_strp ? strings->line : strings->plain));
	cursor_span(&section, offset);

	struct cursor text =
		cursor_over(cursor_span(&section, MIN(cursor_left(&section), PATH_MAX)));
	return g_strdup(cursor_string(&text));
}

static void skeleton_clear(void *data)
{
	struct skeleton *skeleton = data;

	g_free(skeleton->name);
	g_free(skeleton->directory);
}

static void add_skeletons(Elf *elf, struct unit_reader *reader, GArray *skeletons)
{
	struct unit unit;

	if (!next_unit_with_id(reader, &unit))
		return;

	g_autoptr(GBytes) plain = dwarf_section_read_kind(elf, "str", SPLIT_LISTED_BYTES_MAX);
	g_autoptr(GBytes) line = dwarf_section_read_kind(elf, "line_str", SPLIT_LISTED_BYTES_MAX);
	g_autoptr(GBytes) offsets =
		dwarf_section_read_kind(elf, "str_offsets", SPLIT_LISTED_BYTES_MAX);
	const struct strings strings = { plain, line, offsets };
	size_t text_size = 0;
	do {
		struct skeleton skeleton = { unit.id, attribute_text(&strings, &unit, unit.name),
					     attribute_text(&strings, &unit, unit.directory) };

		text_size += strlen(skeleton.name) + strlen(skeleton.directory);
		g_array_append_val(skeletons, skeleton);
	} while (skeletons->len < SPLIT_UNITS_MAX && text_size < SPLIT_LISTED_BYTES_MAX &&
		 next_unit_with_id(reader, &unit));
}

GArray *skeletons_list(Elf *elf)
{
	GArray *skeletons = g_array_new(false, false, sizeof(struct skeleton));

	g_array_set_clear_func(skeletons, skeleton_clear);
	/* Split units keep their addresses there. */
	if (!dwarf_section_find(elf, "addr") || elf_getident(elf, NULL)[EI_DATA] != ELFDATA2LSB)
		return skeletons;

	g_autoptr(GBytes) info = dwarf_section_read_kind(elf, "info", SPLIT_LISTED_BYTES_MAX);
	g_autoptr(GBytes) abbrev = dwarf_section_read_kind(elf, "abbrev", SPLIT_LISTED_BYTES_MAX);
	add_skeletons(
		elf,
		&(struct unit_reader){ cursor_over(span_of_bytes(info)), span_of_bytes(abbrev) },
		skeletons);
	return skeletons;
}

static void add_dwo_units(Elf *elf, uint64_t max_size, GArray *units)
{
	g_autoptr(GBytes) info = dwarf_section_read_kind(elf, "info.dwo", max_size);
	g_autoptr(GBytes) abbrev = dwarf_section_read_kind(elf, "abbrev.dwo", max_size);
	struct unit_reader reader = { cursor_over(span_of_bytes(info)), span_of_bytes(abbrev) };

	for (struct unit unit; units->len < SPLIT_UNITS_MAX && next_unit_with_id(&reader, &unit);) {
		struct split_unit split = { unit.id, { { unit.offset, unit.size } } };

		for (unsigned part = SPLIT_INFO + 1; part < SPLIT_PART_COUNT; part++)
			split.parts[part].size = UINT32_MAX;
		g_array_append_val(units, split);
	}
}

/* Each of the two tables has a row for each unit, and a column for each section. */
struct package_index {
	uint32_t version, column_count;
	struct span columns, offsets, sizes;
};

static struct split_unit package_unit(const struct package_index *index, uint64_t id, size_t row)
{
	struct split_unit unit = { id };
	unsigned part_count = index->version < 5 ? SPLIT_RNGLISTS : SPLIT_PART_COUNT;

	for (size_t column = 0; column < index->column_count; column++) {
		uint32_t section = load_u32(index->columns.data + column * sizeof(uint32_t));
		size_t cell = (row * index->column_count + column) * sizeof(uint32_t);

		for (unsigned part = 0; part < part_count; part++) {
			if (part_columns[part] != section)
				continue;
			unit.parts[part].offset = load_u32(index->offsets.data + cell);
			unit.parts[part].size = load_u32(index->sizes.data + cell);
		}
	}
	return unit;
}

static void add_package_units(Elf *elf, uint64_t max_size, GArray *units)
{
	g_autoptr(GBytes) bytes = dwarf_section_read_kind(elf, "cu_index", max_size);
	struct cursor cursor = cursor_over(span_of_bytes(bytes));
	struct package_index index = { .version = cursor_u32(&cursor) };

	index.column_count = cursor_u32(&cursor);

	uint64_t row_count = cursor_u32(&cursor);
	uint32_t slots = cursor_u32(&cursor);
	struct cursor ids = cursor_over(cursor_array(&cursor, slots, sizeof(uint64_t)));
	struct cursor rows = cursor_over(cursor_array(&cursor, slots, sizeof(uint32_t)));
	index.columns = cursor_array(&cursor, index.column_count, sizeof(uint32_t));
	index.offsets = cursor_array(&cursor, row_count * index.column_count, sizeof(uint32_t));
	index.sizes = cursor_array(&cursor, row_count * index.column_count, sizeof(uint32_t));
	if (cursor.overrun || index.column_count > INDEX_COLUMNS_MAX)
		return;
	while (cursor_left(&ids) && units->len < SPLIT_UNITS_MAX) {
		uint64_t id = cursor_u64(&ids);
		uint32_t row = cursor_u32(&rows); /* from 1, since 0 marks a free slot */

		if (row && row <= row_count) {
			struct split_unit unit = package_unit(&index, id, row - 1);
			g_array_append_val(units, unit);
		}
	}
}

GArray *split_units_list(Elf *elf, uint64_t max_section_size)
{
	GArray *units = g_array_new(false, false, sizeof(struct split_unit));

	if (elf_file_is_package(elf))
		add_package_units(elf, max_section_size, units);
	else
		add_dwo_units(elf, max_section_size, units);
	return units;
}

size_t split_file_count_matches(Elf *elf, const struct skeleton *skeletons, size_t count)
{
	g_autoptr(GArray) units = split_units_list(elf, SPLIT_LISTED_BYTES_MAX);
	g_autoptr(GHashTable) ids = g_hash_table_new(g_int64_hash, g_int64_equal);
	size_t matches = 0;

	for (unsigned i = 0; i < units->len; i++)
		g_hash_table_add(ids, &g_array_index(units, struct split_unit, i).id);
	for (size_t i = 0; i < count; i++)
		matches += g_hash_table_contains(ids, &skeletons[i].id);
	return matches;
}
