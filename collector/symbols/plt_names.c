/*
 * Names the stubs of the procedure linkage table.
 *
 * Stored symbol files without a list of stubs have the PLT's relocations, but no code. There the
 * stubs are found by counting: the Nth stub jumps through the Nth slot of the GOT. Where the sizes
 * do not add up exactly, they get no names.
 */
#include "collector/symbols/elf_names.h"

#include "shared/symbols/plt.h"

enum {
	STUB_SIZE = 16,
	GUARDED_STUB_SIZE = 24, /* arm64 with branch protection */
	STUBS_PER_RESOLVER_MAX = 8,
};

struct stub_format {
	unsigned machine;
	unsigned header_size; /* of the resolver's stub before them, and of the one for TLS after */
	unsigned jump_slot, indirect, tls_descriptor; /* types of relocation */
};

static const struct stub_format formats[] = {
	{ EM_X86_64, 16, R_X86_64_JUMP_SLOT, R_X86_64_IRELATIVE, R_X86_64_TLSDESC },
	{ EM_386, 16, R_386_JMP_SLOT, R_386_IRELATIVE, R_386_TLS_DESC },
	{ EM_AARCH64, 32, R_AARCH64_JUMP_SLOT, R_AARCH64_IRELATIVE, R_AARCH64_TLSDESC },
};

struct plt {
	const struct stub_format *format;
	Elf_Data *relocations;
	bool with_addends;
	struct symbol_section symbols;
	uint64_t first_slot, slot_size, count;
	bool has_tls;
};

static struct error *add_name(const struct plt_stub *stub, const char *target,
			      const struct layout *layout, SymbolList *list)
{
	/* A name in .symtab may end in its version. */
	const char *version = memchr(target, '@', strnlen(target, SYMBOL_NAME_MAX));
	g_autofree char *name = g_strdup_printf(
		"%.*s@plt", version ? (int)(version - target) : SYMBOL_NAME_MAX, target);
	struct symbol symbol = { stub->address, stub->address + stub->size, name };
	return layout_add_symbol(layout, (struct candidate){ symbol, BINDING_GLOBAL }, list);
}

static bool plt_relocation(const struct plt *plt, int index, GElf_Rela *relocation)
{
	if (plt->with_addends)
		return gelf_getrela(plt->relocations, index, relocation);
	GElf_Rel plain;
	if (!gelf_getrel(plt->relocations, index, &plain))
		return false;
	*relocation = (GElf_Rela){ plain.r_offset, plain.r_info };
	return true;
}

static void plt_count_slots(struct plt *plt)
{
	GElf_Rela relocation;
	for (int i = 0; plt_relocation(plt, i, &relocation); i++) {
		unsigned type = GELF_R_TYPE(relocation.r_info);
		plt->has_tls |= type == plt->format->tls_descriptor;
		if (type != plt->format->jump_slot && type != plt->format->indirect)
			continue;
		plt->first_slot = MIN(plt->first_slot, relocation.r_offset);
		plt->count++;
	}
}

static bool plt_open(Elf *elf, struct plt *plt)
{
	GElf_Ehdr file;
	if (!gelf_getehdr(elf, &file))
		return false;
	*plt = (struct plt){ .first_slot = UINT64_MAX,
			     .slot_size = file.e_machine == EM_386 ? 4 : 8 };
	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
		if (formats[i].machine == file.e_machine)
			plt->format = &formats[i];
	GElf_Shdr header;
	plt->with_addends = file.e_machine != EM_386;
	Elf_Scn *section =
		elf_section_named(elf, plt->with_addends ? ".rela.plt" : ".rel.plt", &header);
	if (!plt->format || !section ||
	    !symbol_section_open(elf, elf_getscn(elf, header.sh_link), &plt->symbols))
		return false;
	plt->relocations = elf_getdata(section, NULL);
	plt_count_slots(plt);
	return plt->count;
}

/* 0 unless the stubs fill the section exactly. */
static uint64_t plt_stub_size(const struct plt *plt, uint64_t section_size)
{
	uint64_t tls = plt->has_tls ? plt->format->header_size : 0;
	uint64_t largest = plt->format->machine == EM_AARCH64 ? GUARDED_STUB_SIZE : STUB_SIZE;
	for (uint64_t size = STUB_SIZE; size <= largest; size += GUARDED_STUB_SIZE - STUB_SIZE)
		if (section_size == plt->count * size || section_size == plt->count * size + tls)
			return size;
	return 0;
}

static struct error *plt_name_stubs(const struct plt *plt, uint64_t address, uint64_t section_size,
				    const struct layout *layout, SymbolList *list)
{
	uint64_t size = plt_stub_size(plt, section_size);
	GElf_Rela relocation;
	for (int i = 0; size && plt_relocation(plt, i, &relocation); i++) {
		uint64_t slot = (relocation.r_offset - plt->first_slot) / plt->slot_size;
		GElf_Sym entry;
		const char *target =
			symbol_section_get(&plt->symbols, GELF_R_SYM(relocation.r_info), &entry);
		if (GELF_R_TYPE(relocation.r_info) != plt->format->jump_slot ||
		    slot >= plt->count || !target || !*target)
			continue;
		TRY(add_name(&(struct plt_stub){ address + slot * size, size }, target, layout,
			     list));
	}
	return NULL;
}

static struct error *counted_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	struct plt plt;
	if (!plt_open(elf, &plt))
		return NULL;
	GElf_Shdr header;
	if (elf_section_named(elf, ".plt", &header))
		TRY(plt_name_stubs(&plt, header.sh_addr + plt.format->header_size,
				   header.sh_size - plt.format->header_size, layout, list));
	/* With Intel's branch tracking, calls go through a second row of stubs. */
	if (elf_section_named(elf, ".plt.sec", &header))
		TRY(plt_name_stubs(&plt, header.sh_addr, header.sh_size, layout, list));
	return NULL;
}

/* A stub whose target is chosen at run time has the name of the IFUNC, or one of its aliases. */
static struct error *ifunc_names_read(Elf *elf, uint32_t section_type, GHashTable *by_resolver,
				      const struct layout *layout, SymbolList *list)
{
	GElf_Shdr header;
	struct symbol_section symbols;
	if (!g_hash_table_size(by_resolver) ||
	    !symbol_section_open(elf, elf_section_of_type(elf, section_type, &header), &symbols))
		return NULL;
	GElf_Sym entry;
	const char *name;
	for (size_t i = 0; (name = symbol_section_get(&symbols, i, &entry)); i++) {
		if (GELF_ST_TYPE(entry.st_info) != STT_GNU_IFUNC)
			continue;
		const GPtrArray *stubs = g_hash_table_lookup(by_resolver, &entry.st_value);
		for (unsigned n = 0; stubs && n < stubs->len; n++)
			TRY(add_name(stubs->pdata[n], name, layout, list));
	}
	return NULL;
}

static void add_by_resolver(GHashTable *by_resolver, struct plt_stub *stub)
{
	GPtrArray *stubs = g_hash_table_lookup(by_resolver, &stub->resolver);
	if (!stubs)
		g_hash_table_insert(by_resolver, &stub->resolver, stubs = g_ptr_array_new());
	if (stubs->len < STUBS_PER_RESOLVER_MAX)
		g_ptr_array_add(stubs, stub);
}

struct error *plt_names_read(Elf *elf, const struct layout *layout, SymbolList *list)
{
	g_autoptr(GArray) stubs = plt_stubs_list(elf);
	if (!stubs->len)
		return counted_names_read(elf, layout, list);

	g_autoptr(GHashTable) by_resolver = g_hash_table_new_full(
		g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
	GElf_Shdr header;
	struct symbol_section symbols;
	bool dynamic =
		symbol_section_open(elf, elf_section_of_type(elf, SHT_DYNSYM, &header), &symbols);
	for (unsigned i = 0; i < stubs->len; i++) {
		struct plt_stub *stub = &g_array_index(stubs, struct plt_stub, i);
		GElf_Sym entry;
		const char *target =
			dynamic ? symbol_section_get(&symbols, stub->symbol, &entry) : NULL;
		if (!stub->symbol)
			add_by_resolver(by_resolver, stub);
		else if (target && *target)
			TRY(add_name(stub, target, layout, list));
	}
	TRY(ifunc_names_read(elf, SHT_SYMTAB, by_resolver, layout, list));
	return ifunc_names_read(elf, SHT_DYNSYM, by_resolver, layout, list);
}
