#include "agent/probe_sites/probed_binary.h"

#include "shared/lower_bound.h"
#include "shared/symbols/go_table.h"
#include "shared/symbols/plt.h"

enum {
	SYMBOL_TABLE_MAX = 64 << 20,
	SYMBOL_NAMES_MAX = 256 << 20,
	GO_TABLE_MAX = 256 << 20,
	SYMBOL_NAME_MAX = 16 << 10,
	NAME_BLOCK = 16 << 10,
};

static bool is_go_binary(Elf *elf)
{
	GElf_Shdr header;
	return go_table_section(elf, &header) || elf_section_named(elf, ".go.buildinfo", &header) ||
	       elf_section_named(elf, ".note.go.buildid", &header);
}

/* .symtab spells a version as part of the name. Go has "@" in names of its own. */
static const char *without_version(ProbedBinary *binary, const char *name)
{
	const char *version = binary->is_go ? NULL : strchr(name, '@');
	if (!version)
		return name;
	g_autofree char *plain = g_strndup(name, MIN(version - name, UINT8_MAX));
	return g_string_chunk_insert_const(binary->names, plain);
}

static bool is_trusted_address(const ProbedBinary *binary, uint64_t address)
{
	const FunctionList *list = &binary->unwound;
	return function_list_find(list, address).address == address ||
	       (list->count && list->base + list->functions[list->count - 1].start == address);
}

static void add_symbol(ProbedBinary *binary, const GElf_Sym *found, const char *name, bool trusted)
{
	struct binary_symbol symbol = { without_version(binary, name), found->st_value,
					found->st_size, GELF_ST_TYPE(found->st_info),
					GELF_ST_BIND(found->st_info) == STB_LOCAL };
	bool is_function = symbol.type == STT_FUNC || symbol.type == STT_GNU_IFUNC;
	if (found->st_shndx == SHN_UNDEF)
		g_ptr_array_add(binary->imports, (char *)symbol.name);
	else if (symbol.type == STT_OBJECT)
		g_array_append_val(binary->variables, symbol);
	else if (is_function && (trusted || is_trusted_address(binary, symbol.address)))
		g_array_append_val(binary->functions, symbol);
}

static struct error *read_symbols(ProbedBinary *binary, Elf *elf, unsigned table, bool trusted)
{
	GElf_Shdr header, names;
	Elf_Scn *section = elf ? elf_section_of_type(elf, table, &header) : NULL;
	if (!section || !gelf_getshdr(elf_getscn(elf, header.sh_link), &names))
		return NULL;
	if (header.sh_size > SYMBOL_TABLE_MAX || names.sh_size > SYMBOL_NAMES_MAX ||
	    names.sh_flags & SHF_COMPRESSED)
		return error_new(ERROR_LIMIT, "it has over %d MiB of symbols or %d MiB of names",
				 SYMBOL_TABLE_MAX >> 20, SYMBOL_NAMES_MAX >> 20);
	binary->has_all_names |= table == SHT_SYMTAB;
	Elf_Data *symbols = elf_getdata(section, NULL);
	GElf_Sym symbol;
	for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
		const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
		if (name && *name && strnlen(name, SYMBOL_NAME_MAX) < SYMBOL_NAME_MAX)
			add_symbol(binary, &symbol, name, trusted);
	}
	return NULL;
}

static void read_go_table(ProbedBinary *binary)
{
	GElf_Shdr header;
	struct go_table table;
	if (!go_table_section(binary->elf, &header) || header.sh_size > GO_TABLE_MAX ||
	    !go_table_open(binary->elf, &table))
		return;
	binary->has_all_names = true;
	struct go_function function;
	for (uint64_t i = 0;
	     i < SYMBOL_TABLE_MAX / sizeof(GElf_Sym) && go_table_function(&table, i, &function);
	     i++) {
		struct binary_symbol symbol = { function.name, function.start,
						function.end - function.start, STT_FUNC, true };
		g_array_append_val(binary->functions, symbol);
	}
}

static int compare_addresses(gconstpointer a, gconstpointer b)
{
	const struct binary_symbol *left = a, *right = b;
	return (left->address > right->address) - (left->address < right->address);
}

static struct error *read_names(ProbedBinary *binary, const struct probed_files *files)
{
	TRY(read_symbols(binary, binary->elf, SHT_SYMTAB, true));
	if (!binary->has_all_names && binary->is_go)
		read_go_table(binary);
	if (!binary->has_all_names) {
		binary->debug = code_file_open_elf(files->debug_fd, &binary->code.architecture);
		TRY(read_symbols(binary, binary->debug, SHT_SYMTAB, !files->debug_untrusted));
	}
	TRY(read_symbols(binary, binary->elf, SHT_DYNSYM, true));
	g_array_sort(binary->functions, compare_addresses);
	return NULL;
}

static void index_stubs(ProbedBinary *binary)
{
	g_autoptr(GArray) stubs = plt_stubs_list(binary->elf);
	for (unsigned i = 0; i < stubs->len; i++) {
		const struct plt_stub *stub = &g_array_index(stubs, struct plt_stub, i);
		g_hash_table_insert(binary->stubs, GSIZE_TO_POINTER(stub->address),
				    GUINT_TO_POINTER(stub->symbol));
	}
}

struct error *probed_binary_open(const struct probed_files *files, ProbedBinary **binary)
{
	const struct architecture *native = architecture_native();
	g_autoptr(ProbedBinary) made = g_new(ProbedBinary, 1);
	*made = (ProbedBinary){
		.elf = native ? code_file_open_elf(files->fd, native) : NULL,
		.functions = g_array_new(false, false, sizeof(struct binary_symbol)),
		.variables = g_array_new(false, false, sizeof(struct binary_symbol)),
		.imports = g_ptr_array_new(),
		.stubs = g_hash_table_new(NULL, NULL),
		.names = g_string_chunk_new(NAME_BLOCK),
	};
	if (!made->elf)
		return error_new(ERROR_INVALID,
				 "it is no 64-bit program or library for this processor; for a "
				 "script, name the binary that it runs");
	made->code = code_file_describe(made->elf, files->fd, native);
	made->unwound = function_list_load(made->elf, files->fd);
	made->is_go = is_go_binary(made->elf);
	TRY(read_names(made, files));
	index_stubs(made);
	*binary = g_steal_pointer(&made);
	return NULL;
}

void probed_binary_free(ProbedBinary *binary)
{
	g_string_chunk_free(binary->names);
	g_hash_table_unref(binary->stubs);
	g_ptr_array_unref(binary->imports);
	g_array_unref(binary->variables);
	g_array_unref(binary->functions);
	function_list_clear(&binary->unwound);
	elf_end(binary->debug);
	elf_end(binary->elf);
	g_free(binary);
}

static bool lies_below(const void *symbol, const void *address)
{
	return ((const struct binary_symbol *)symbol)->address < *(const uint64_t *)address;
}

unsigned probed_binary_search(const ProbedBinary *binary, uint64_t address)
{
	return lower_bound(binary->functions, sizeof(struct binary_symbol), &address, lies_below);
}

struct function_extent probed_binary_extent(const ProbedBinary *binary, uint64_t address)
{
	unsigned above = probed_binary_search(binary, address + 1);
	const struct binary_symbol *symbol =
		above ? probed_binary_function(binary, above - 1) : NULL;
	if (symbol && address - symbol->address < symbol->size)
		return (struct function_extent){ symbol->address, symbol->size };
	return function_list_find(&binary->unwound, address);
}

bool probed_binary_follow_stub(const ProbedBinary *binary, uint64_t address,
			       struct binary_symbol *target)
{
	void *index;
	if (!g_hash_table_lookup_extended(binary->stubs, GSIZE_TO_POINTER(address), NULL, &index))
		return false;
	GElf_Shdr header = { 0 };
	Elf_Scn *table = elf_section_of_type(binary->elf, SHT_DYNSYM, &header);
	GElf_Sym symbol;
	*target = (struct binary_symbol){ "" };
	if (index && header.sh_size <= SYMBOL_TABLE_MAX &&
	    gelf_getsym(elf_getdata(table, NULL), GPOINTER_TO_INT(index), &symbol)) {
		target->name = elf_strptr(binary->elf, header.sh_link, symbol.st_name) ?: "";
		target->address = symbol.st_shndx == SHN_UNDEF ? 0 : symbol.st_value;
	}
	return true;
}

bool probed_binary_offset(const ProbedBinary *binary, uint64_t address, bool executable,
			  uint64_t *offset)
{
	for (unsigned i = 0; i < binary->code.segment_count; i++) {
		const struct load_segment *segment = &binary->code.segments[i];
		if (address - segment->address < segment->size &&
		    segment->executable == executable) {
			*offset = segment->offset + (address - segment->address);
			return true;
		}
	}
	return false;
}
