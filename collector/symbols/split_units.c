#include "collector/symbols/split_units.h"

#include <dwarf.h>

#include "shared/cursor.h"

/* The sections that libdw is shown. They start with those of enum split_part. */
enum {
	VIEW_STR = SPLIT_PART_COUNT,
	VIEW_ADDR, /* from here on they are parts of the binary's */
	VIEW_RANGES,
	VIEW_COUNT,
	VIEW_NAME_SIZE = 32,
	FIRST_VIEW_SECTION = 2, /* after the null section and the names */
};

static const char *const view_kinds[VIEW_COUNT] = {
	"info.dwo", "abbrev.dwo", "str_offsets.dwo", "rnglists.dwo",
	"str.dwo",  "addr.dwo",   "ranges.dwo",
};

/* An ELF file whose sections are pointed at one unit after another. */
struct view_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[FIRST_VIEW_SECTION + VIEW_COUNT];
	char names[1 + VIEW_COUNT][VIEW_NAME_SIZE];
};

struct listed_unit {
	uint64_t id;
	struct span parts[VIEW_ADDR];
};

struct split_units {
	GHashTable *listed;  /* struct listed_unit, as a set by id */
	GPtrArray *files;    /* Elf */
	GPtrArray *contents; /* GBytes */
	struct span addresses, ranges;
	struct view_image image;
	Elf *view;

	/* Of the open unit. */
	Dwarf *dwarf;
	Dwarf_Addr base;
	struct span range_lists;
	Dwarf_Half version;
	uint8_t offset_size;
};

static Elf *view_open(struct view_image *image)
{
	image->header = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_REL,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct view_image, sections),
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = G_N_ELEMENTS(image->sections),
		.e_shstrndx = 1,
	};
	image->sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					   .sh_offset = offsetof(struct view_image, names),
					   .sh_size = sizeof(image->names) };
	for (unsigned i = 0; i < VIEW_COUNT; i++) {
		g_snprintf(image->names[1 + i], VIEW_NAME_SIZE, ".debug_%s", view_kinds[i]);
		image->sections[FIRST_VIEW_SECTION + i] = (Elf64_Shdr){
			.sh_name = (1 + i) * VIEW_NAME_SIZE, .sh_type = SHT_PROGBITS, .sh_size = 1
		};
	}
	return elf_memory((char *)image, sizeof(*image));
}

static struct span slice(struct span whole, uint64_t offset, uint64_t size)
{
	struct cursor cursor = cursor_over(whole);

	cursor_span(&cursor, offset);
	return cursor_span(&cursor, MIN(size, cursor_left(&cursor)));
}

static struct span read_section(SplitUnits *units, Elf *elf, const char *kind)
{
	GBytes *content = dwarf_section_read_kind(elf, kind, UINT32_MAX);

	g_ptr_array_add(units->contents, content);
	return span_of_bytes(content);
}

static void add_file(SplitUnits *units, Elf *elf)
{
	g_autoptr(GArray) found = split_units_list(elf, UINT32_MAX);
	struct listed_unit whole = { 0 };

	for (unsigned part = 0; found->len && part < VIEW_ADDR; part++)
		whole.parts[part] = read_section(units, elf, view_kinds[part]);
	for (unsigned i = 0; i < found->len; i++) {
		const struct split_unit *unit = &g_array_index(found, struct split_unit, i);
		struct listed_unit *listed = g_memdup2(&whole, sizeof(whole));

		listed->id = unit->id;
		for (unsigned part = 0; part < SPLIT_PART_COUNT; part++)
			listed->parts[part] = slice(whole.parts[part], unit->parts[part].offset,
						    unit->parts[part].size);
		g_hash_table_add(units->listed, listed);
	}
}

static void add_embedded_files(SplitUnits *units, struct span section)
{
	for (struct cursor cursor = cursor_over(section); cursor_left(&cursor);) {
		struct span file = cursor_span(&cursor, cursor_u64(&cursor));
		Elf *elf = NULL;
		g_autoptr(Error) err = elf_file_open_memory((void *)file.data, file.size, &elf);

		if (err)
			return;
		g_ptr_array_add(units->files, elf);
		add_file(units, elf);
		cursor_span(&cursor, -file.size % sizeof(uint64_t));
	}
}

static void close_file(void *elf)
{
	elf_end(elf);
}

SplitUnits *split_units_new(Elf *elf, Elf *files)
{
	SplitUnits *units = g_new0(SplitUnits, 1);
	GElf_Shdr header;

	units->listed = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	units->files = g_ptr_array_new_with_free_func(close_file);
	units->contents = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
	units->view = view_open(&units->image);
	if (!files)
		return units;
	units->addresses = read_section(units, elf, "addr");
	units->ranges = read_section(units, elf, "ranges");
	if (elf_file_is_package(files))
		add_file(units, files);
	else
		add_embedded_files(units, elf_section_bytes(elf_section_named(
						  files, SPLIT_FILES_SECTION, &header)));
	return units;
}

void split_units_free(SplitUnits *units)
{
	dwarf_end(units->dwarf);
	elf_end(units->view);
	g_hash_table_unref(units->listed);
	g_ptr_array_unref(units->contents);
	g_ptr_array_unref(units->files);
	g_free(units);
}

bool unit_is_skeleton(Dwarf_Die *unit)
{
	return dwarf_hasattr(unit, DW_AT_dwo_name) || dwarf_hasattr(unit, DW_AT_GNU_dwo_name);
}

/* 0 if it is absent. */
static uint64_t own_number(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

static const struct listed_unit *find_unit(SplitUnits *units, Dwarf_Die *skeleton)
{
	uint64_t id = 0;

	if (dwarf_cu_info(skeleton->cu, &units->version, NULL, NULL, NULL, &id, NULL,
			  &units->offset_size) != 0)
		return NULL;
	id = own_number(skeleton, DW_AT_GNU_dwo_id) ?: id;
	return g_hash_table_lookup(units->listed, &id);
}

static void show(SplitUnits *units, unsigned index, struct span content)
{
	elf_section_replace(elf_getscn(units->view, FIRST_VIEW_SECTION + index), content);
}

bool split_units_open(SplitUnits *units, Dwarf_Die *skeleton, Dwarf_Die *root)
{
	const struct listed_unit *unit = find_unit(units, skeleton);
	Dwarf_Off next = 0;
	size_t header_size = 0;

	g_clear_pointer(&units->dwarf, dwarf_end);
	if (!unit)
		return false;
	for (unsigned part = 0; part < VIEW_ADDR; part++)
		show(units, part, unit->parts[part]);

	uint64_t first_address =
		own_number(skeleton, DW_AT_addr_base) ?: own_number(skeleton, DW_AT_GNU_addr_base);
	show(units, VIEW_ADDR, slice(units->addresses, first_address, UINT64_MAX));
	show(units, VIEW_RANGES,
	     slice(units->ranges, own_number(skeleton, DW_AT_GNU_ranges_base), UINT64_MAX));
	units->range_lists = unit->parts[SPLIT_RNGLISTS];
	if (dwarf_lowpc(skeleton, &units->base) != 0)
		units->base = 0;
	units->dwarf = dwarf_begin_elf(units->view, DWARF_C_READ, NULL);
	return units->dwarf &&
	       dwarf_nextcu(units->dwarf, 0, &next, &header_size, NULL, NULL, NULL) == 0 &&
	       dwarf_offdie(units->dwarf, header_size, root);
}

/* Where the entry's list starts in DWARF 5, or 0. */
static ptrdiff_t range_list_offset(const SplitUnits *units, Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	uint64_t value = own_number(die, DW_AT_ranges);

	if (dwarf_whatform(dwarf_attr(die, DW_AT_ranges, &attribute)) != DW_FORM_rnglistx)
		return (ptrdiff_t)value;

	bool wide = units->offset_size == sizeof(uint64_t);
	struct cursor table = cursor_over(units->range_lists);
	size_t header_size = cursor_span(&table, wide ? 20 : 12).size;
	cursor_array(&table, value, units->offset_size);
	return (ptrdiff_t)(header_size + (wide ? cursor_u64(&table) : cursor_u32(&table)));
}

ptrdiff_t split_units_ranges(const SplitUnits *units, Dwarf_Die *die, ptrdiff_t at,
			     Dwarf_Addr *base, Dwarf_Addr *start, Dwarf_Addr *end)
{
	if (at != 0 || !dwarf_hasattr(die, DW_AT_ranges))
		return dwarf_ranges(die, at, base, start, end);

	/* libdw takes the base from the caller only in the middle of a list. */
	if (units->version >= 5) {
		*base = units->base;
		return dwarf_ranges(die, range_list_offset(units, die), base, start, end);
	}

	/* A list of DWARF 4 may lie at offset 0. But all its entries count from the base. */
	at = dwarf_ranges(die, 0, base, start, end);
	if (at > 0 && *base == 0) {
		*base = units->base;
		*start += *base;
		*end += *base;
	}
	return at;
}
