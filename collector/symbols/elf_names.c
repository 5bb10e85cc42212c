#include "collector/symbols/elf_names.h"

#include <lzma.h>

#include "shared/symbols/go_table.h"
#include "shared/symbols/split_dwarf.h"

enum {
	CODE_SECTIONS_MAX = 256,
	DEBUGDATA_MAX = 128 << 20,
	DEBUGDATA_STEP = 1 << 20,
	XZ_MEMORY_MAX = 80 << 20, /* enough for xz -9 */
};

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(lzma_stream, lzma_end)

struct code_section {
	size_t index;
	uint64_t address, size;
};

struct code {
	struct code_section sections[CODE_SECTIONS_MAX];
	unsigned count;
	bool thumb; /* bit 0 of a function's address gives its instruction set */
};

bool symbol_section_open(Elf *elf, Elf_Scn *section, struct symbol_section *symbols)
{
	GElf_Shdr header;
	if (!gelf_getshdr(section, &header) ||
	    (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
		return false;
	*symbols = (struct symbol_section){ elf, elf_getdata(section, NULL),
					    elf_section_bytes(elf_getscn(elf, header.sh_link)) };
	return symbols->entries && symbols->names.size &&
	       symbols->names.data[symbols->names.size - 1] == '\0';
}

const char *symbol_section_get(const struct symbol_section *symbols, size_t index, GElf_Sym *entry)
{
	if (index > INT_MAX || !gelf_getsym(symbols->entries, (int)index, entry))
		return NULL;
	if (entry->st_name >= symbols->names.size)
		return "";
	return (const char *)symbols->names.data + entry->st_name;
}

static void code_read(Elf *elf, struct code *code)
{
	GElf_Ehdr file;
	code->thumb = gelf_getehdr(elf, &file) && file.e_machine == EM_ARM;
	code->count = 0;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (code->count < CODE_SECTIONS_MAX && gelf_getshdr(section, &header) &&
		    header.sh_flags & SHF_EXECINSTR)
			code->sections[code->count++] =
				(struct code_section){ elf_ndxscn(section), header.sh_addr,
						       header.sh_size };
}

static const struct code_section *code_find(const struct code *code, uint64_t address)
{
	for (unsigned i = 0; i < code->count; i++)
		if (address - code->sections[i].address < code->sections[i].size)
			return &code->sections[i];
	return NULL;
}

static bool entry_is_function(const GElf_Sym *entry)
{
	int type = GELF_ST_TYPE(entry->st_info);
	return (type == STT_FUNC || type == STT_GNU_IFUNC) && entry->st_shndx != SHN_UNDEF &&
	       entry->st_shndx != SHN_ABS;
}

/* Hand-written assembly often gives its functions no type. "$x" and the like are Arm's marks. */
static bool entry_is_label(const GElf_Sym *entry, const char *name,
			   const struct code_section *section)
{
	int type = GELF_ST_TYPE(entry->st_info);
	int visibility = GELF_ST_VISIBILITY(entry->st_other);
	return (type == STT_NOTYPE || type == STT_OBJECT) && entry->st_shndx == section->index &&
	       name[0] != '$' &&
	       (entry->st_size || (visibility != STV_HIDDEN && visibility != STV_INTERNAL));
}

static enum binding entry_binding(const GElf_Sym *entry)
{
	int binding = GELF_ST_BIND(entry->st_info);
	if (binding == STB_GLOBAL)
		return BINDING_GLOBAL;
	return binding == STB_WEAK ? BINDING_WEAK : BINDING_LOCAL;
}

static struct error *section_names_read(Elf *elf, uint32_t type, const struct layout *layout,
					SymbolList *list)
{
	GElf_Shdr header;
	struct symbol_section symbols;
	Elf_Scn *section = elf_section_of_type(elf, type, &header);
	if (!section)
		return NULL;
	if (!symbol_section_open(elf, section, &symbols))
		return error_new(ERROR_INVALID, "its symbol table is damaged or cut short");
	struct code code;
	code_read(elf, &code);

	GElf_Sym entry;
	const char *name;
	for (size_t i = 0; (name = symbol_section_get(&symbols, i, &entry)); i++) {
		bool function = entry_is_function(&entry);
		uint64_t start = entry.st_value & ~(uint64_t)(function && code.thumb);
		const struct code_section *containing = code_find(&code, start);
		if (!containing || (!function && !entry_is_label(&entry, name, containing)))
			continue;
		/* Among exported symbols alone, the next one may lie many functions away. */
		if (!entry.st_size && type == SHT_DYNSYM)
			continue;
		uint64_t end = entry.st_size ? start + entry.st_size
					     : containing->address + containing->size;
		struct candidate candidate = { { start, end, name },
					       entry_binding(&entry),
					       .unsized = !entry.st_size };
		TRY(layout_add_symbol(layout, candidate, list));
	}
	return NULL;
}

/* NULL if the input is damaged or too large. */
static GByteArray *xz_decompress(struct span compressed)
{
	g_auto(lzma_stream) stream = LZMA_STREAM_INIT;
	g_autoptr(GByteArray) out = g_byte_array_new();
	lzma_ret status = lzma_stream_decoder(&stream, XZ_MEMORY_MAX, 0);
	stream.next_in = compressed.data;
	stream.avail_in = compressed.size;
	while (status == LZMA_OK && out->len < DEBUGDATA_MAX) {
		stream.next_out = put_space(out, DEBUGDATA_STEP);
		stream.avail_out = DEBUGDATA_STEP;
		status = lzma_code(&stream, LZMA_FINISH);
		g_byte_array_set_size(out, stream.total_out);
	}
	return status == LZMA_STREAM_END ? g_steal_pointer(&out) : NULL;
}

/*
 * MiniDebugInfo is a compressed ELF file with the symbols that .dynsym lacks. Damage is no error.
 */
static struct error *debugdata_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	GElf_Shdr header;
	struct span compressed =
		elf_section_bytes(elf_section_named(elf, ".gnu_debugdata", &header));
	g_autoptr(GByteArray) image = compressed.size ? xz_decompress(compressed) : NULL;
	if (!image)
		return NULL;
	g_autoptr(Elf) inner = NULL;
	g_autoptr(Error) err = elf_file_open_memory(image->data, image->len, &inner);
	return err ? NULL : section_names_read(inner, SHT_SYMTAB, layout, list);
}

/* From the table that Go's runtime keeps even in a stripped binary. */
static struct error *go_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	struct go_table table;
	struct go_function function;

	if (!go_table_open(elf, &table))
		return NULL;
	for (uint64_t i = 0; go_table_function(&table, i, &function); i++) {
		struct symbol symbol = { function.start, function.end, function.name };
		TRY(layout_add_symbol(layout, (struct candidate){ symbol, BINDING_GLOBAL }, list));
	}
	return NULL;
}

static bool elf_has_symtab(Elf *elf)
{
	GElf_Shdr header;
	return elf_section_of_type(elf, SHT_SYMTAB, &header) && header.sh_size > header.sh_entsize;
}

static bool elf_has_supplement(Elf *elf)
{
	GElf_Shdr header;
	return elf_section_named(elf, SUPPLEMENT_SECTION, &header) ||
	       (elf_section_named(elf, SPLIT_FILES_SECTION, &header) && header.sh_size);
}

unsigned elf_contents(Elf *elf)
{
	return (layout_read(elf).exact ? CONTENTS_LAYOUT : 0) |
	       (elf_has_symtab(elf) ? CONTENTS_SYMTAB : 0) |
	       (elf_file_has_dwarf(elf) ? CONTENTS_DWARF : 0) |
	       (elf_has_supplement(elf) ? CONTENTS_SUPPLEMENT : 0);
}

struct error *elf_names_read(Elf *elf, const struct layout *layout, SymbolTable **table)
{
	g_autoptr(SymbolList) list = symbol_list_new();
	if (elf_has_symtab(elf)) {
		TRY(section_names_read(elf, SHT_SYMTAB, layout, list));
	} else {
		TRY(debugdata_names_read(elf, layout, list));
		TRY(go_names_read(elf, layout, list));
	}
	TRY(section_names_read(elf, SHT_DYNSYM, layout, list));
	TRY(plt_names_read(elf, layout, list));
	*table = symbol_list_finish(list);
	return NULL;
}
