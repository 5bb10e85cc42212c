#include "agent/runtimes/runtime_file.h"

#include <unistd.h>

#include "shared/symbols/elf_file.h"

enum {
	TABLE_SIZE_MAX = 64 << 20, /* of symbols, and of their names */
};

struct search {
	const char *name;
	struct file_symbol found;
};

bool runtime_file_visit(const struct runtime_file *file, unsigned table, symbol_visitor *visitor,
			void *context)
{
	GElf_Shdr header, names;
	Elf_Scn *section = elf_section_of_type(file->elf, table, &header);
	if (!section || header.sh_size > TABLE_SIZE_MAX ||
	    !gelf_getshdr(elf_getscn(file->elf, header.sh_link), &names) ||
	    names.sh_size > TABLE_SIZE_MAX || (names.sh_flags & SHF_COMPRESSED))
		return true;
	Elf_Data *symbols = elf_getdata(section, NULL);
	GElf_Sym symbol;
	for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
		const char *name = symbol.st_shndx == SHN_UNDEF
					   ? NULL
					   : elf_strptr(file->elf, header.sh_link, symbol.st_name);
		if (name && !visitor(context, name,
				     (struct file_symbol){ symbol.st_value, symbol.st_size }))
			return false;
	}
	return true;
}

static bool keep_if_named(void *context, const char *name, struct file_symbol symbol)
{
	struct search *search = context;
	if (strcmp(name, search->name) != 0)
		return true;
	search->found = symbol;
	return false;
}

struct file_symbol runtime_file_symbol(const struct runtime_file *file, const char *name)
{
	struct search search = { name };
	if (runtime_file_visit(file, SHT_DYNSYM, keep_if_named, &search))
		runtime_file_visit(file, SHT_SYMTAB, keep_if_named, &search);
	return search.found;
}

bool runtime_file_read(const struct runtime_file *file, uint64_t address, void *out, size_t size)
{
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		uint64_t into = address - segment.p_vaddr;
		if (segment.p_type == PT_LOAD && into < segment.p_filesz &&
		    size <= segment.p_filesz - into)
			return pread(file->fd, out, size, (off_t)(segment.p_offset + into)) ==
			       (ssize_t)size;
	}
	return false;
}
