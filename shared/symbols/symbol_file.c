#include "shared/symbols/symbol_file.h"

#include <elf.h>

#include "shared/files.h"

#define KERNEL_TEXT_ADDRESS UINT64_C(0xffffffff81000000)

#ifdef __aarch64__
#define NATIVE_MACHINE EM_AARCH64
#else
#define NATIVE_MACHINE EM_X86_64
#endif

enum {
	FLUSH_BYTES = 64 << 10,
	SPARE_SECTIONS = 56, /* with its own, more than linkers put before the debug sections */
};

enum section {
	SECTION_NULL,
	SECTION_TEXT,
	SECTION_NOTE,
	SECTION_DYNSYM,
	SECTION_SYMTAB,
	SECTION_STRTAB,
	SECTION_SHSTRTAB,
	SECTION_COUNT,
};

static const char *const section_names[SECTION_COUNT] = {
	"", ".text", ".note.gnu.build-id", ".dynsym", ".symtab", ".strtab", ".shstrtab",
};

static const char *const kernel_anchors[] = { "_text", "_stext" };

struct writer {
	const struct symbol_file *file;
	GByteArray *out;
	int fd; /* -1 keeps everything in out */
	uint64_t base;
	size_t anchors;
};

void symbol_file_put_note(GByteArray *out, const struct module_id *module)
{
	put_u32(out, sizeof(ELF_NOTE_GNU));
	put_u32(out, module->size);
	put_u32(out, NT_GNU_BUILD_ID);
	put_string(out, ELF_NOTE_GNU);
	put_bytes(out, module->bytes, module->size);
	put_zeros(out, -(size_t)module->size % 4);
}

static struct error *writer_flush(struct writer *writer, size_t at_least)
{
	if (writer->fd < 0 || writer->out->len < at_least)
		return NULL;
	TRY(fd_write_all(writer->fd, span_of_array(writer->out), "a symbol file"));
	g_byte_array_set_size(writer->out, 0);
	return NULL;
}

static size_t section_count(const struct symbol_file *file)
{
	return SECTION_COUNT + file->extra_count + (file->spare_sections ? SPARE_SECTIONS : 0);
}

static const char *section_name(const struct symbol_file *file, size_t index)
{
	if (index < SECTION_COUNT)
		return section_names[index];
	return index - SECTION_COUNT < file->extra_count ? file->extras[index - SECTION_COUNT].name
							 : "";
}

static void writer_lay_out(const struct writer *writer, size_t note_size, Elf64_Shdr *sections)
{
	const struct symbol_file *file = writer->file;
	size_t count = section_count(file);
	uint64_t text_size = 1, names_size = 1;
	for (size_t i = 0; i < writer->anchors; i++)
		names_size += strlen(kernel_anchors[i]) + 1;
	for (size_t i = 0; i < file->count; i++) {
		text_size = MAX(text_size, file->symbols[i].end);
		names_size += strlen(file->symbols[i].name) + 1;
	}

	sections[SECTION_TEXT] = (Elf64_Shdr){ .sh_type = SHT_NOBITS,
					       .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
					       .sh_addr = writer->base,
					       .sh_offset = file->offset_alias,
					       .sh_size = text_size };
	sections[SECTION_NOTE] =
		(Elf64_Shdr){ .sh_type = SHT_NOTE, .sh_size = note_size, .sh_addralign = 4 };
	/* Empty. Without it perf would take the layout from the real program, where it has that. */
	sections[SECTION_DYNSYM] = (Elf64_Shdr){ .sh_type = SHT_DYNSYM,
						 .sh_size = sizeof(Elf64_Sym),
						 .sh_link = SECTION_STRTAB,
						 .sh_info = 1,
						 .sh_addralign = 8,
						 .sh_entsize = sizeof(Elf64_Sym) };
	sections[SECTION_SYMTAB] =
		(Elf64_Shdr){ .sh_type = SHT_SYMTAB,
			      .sh_size = (1 + writer->anchors + file->count) * sizeof(Elf64_Sym),
			      .sh_link = SECTION_STRTAB,
			      .sh_info = 1,
			      .sh_addralign = 8,
			      .sh_entsize = sizeof(Elf64_Sym) };
	sections[SECTION_STRTAB] = (Elf64_Shdr){ .sh_type = SHT_STRTAB, .sh_size = names_size };
	sections[SECTION_SHSTRTAB] = (Elf64_Shdr){ .sh_type = SHT_STRTAB };
	for (size_t i = 0; i < file->extra_count; i++)
		sections[SECTION_COUNT + i] = (Elf64_Shdr){ .sh_type = SHT_PROGBITS,
							    .sh_flags = file->extras[i].flags,
							    .sh_size = file->extras[i].size,
							    .sh_addralign = 1 };
	for (size_t i = SECTION_COUNT + file->extra_count; i < count; i++)
		sections[i] = (Elf64_Shdr){ .sh_type = SHT_NOBITS, .sh_addr = writer->base };

	for (size_t i = 0; i < count; i++) {
		sections[i].sh_name = sections[SECTION_SHSTRTAB].sh_size;
		sections[SECTION_SHSTRTAB].sh_size += strlen(section_name(file, i)) + 1;
	}
	uint64_t offset = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr) + count * sizeof(Elf64_Shdr);
	for (size_t i = SECTION_NOTE; i < SECTION_COUNT + file->extra_count; i++) {
		sections[i].sh_offset = offset;
		offset += sections[i].sh_size + (i == SECTION_NOTE ? -note_size % 8 : 0);
	}
}

static void writer_put_headers(struct writer *writer)
{
	g_autoptr(GByteArray) note = g_byte_array_new();
	symbol_file_put_note(note, &writer->file->module);
	size_t count = section_count(writer->file);
	g_autofree Elf64_Shdr *sections = g_new0(Elf64_Shdr, count);
	writer_lay_out(writer, note->len, sections);

	Elf64_Ehdr header = {
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = writer->file->kernel_image ? ET_EXEC : ET_DYN,
		.e_machine = NATIVE_MACHINE,
		.e_version = EV_CURRENT,
		.e_phoff = sizeof(Elf64_Ehdr),
		.e_shoff = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = 1,
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = count,
		.e_shstrndx = SECTION_SHSTRTAB,
	};
	/* It describes the code as it was mapped, not bytes of this file. */
	Elf64_Phdr segment = { .p_type = PT_LOAD,
			       .p_flags = PF_R | PF_X,
			       .p_vaddr = writer->base,
			       .p_filesz = sections[SECTION_TEXT].sh_size,
			       .p_memsz = sections[SECTION_TEXT].sh_size,
			       .p_align = 1 };
	put_bytes(writer->out, &header, sizeof(header));
	put_bytes(writer->out, &segment, sizeof(segment));
	put_bytes(writer->out, sections, count * sizeof(*sections));
	put_span(writer->out, span_of_array(note));
	put_zeros(writer->out, -(size_t)note->len % 8);
}

static struct error *writer_put_symbols(struct writer *writer)
{
	put_zeros(writer->out, 2 * sizeof(Elf64_Sym)); /* the null symbols of both tables */
	uint32_t name = 1;
	/* Absolute, so that they do not compete with the first function for its name. */
	for (size_t i = 0; i < writer->anchors; i++) {
		Elf64_Sym entry = { .st_name = name,
				    .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE),
				    .st_shndx = SHN_ABS,
				    .st_value = writer->base };
		put_bytes(writer->out, &entry, sizeof(entry));
		name += strlen(kernel_anchors[i]) + 1;
	}
	for (size_t i = 0; i < writer->file->count; i++) {
		const struct symbol *symbol = &writer->file->symbols[i];
		Elf64_Sym entry = { .st_name = name,
				    .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
				    .st_shndx = SECTION_TEXT,
				    .st_value = writer->base + symbol->start,
				    .st_size = symbol->end - symbol->start };
		put_bytes(writer->out, &entry, sizeof(entry));
		name += strlen(symbol->name) + 1;
		TRY(writer_flush(writer, FLUSH_BYTES));
	}
	return NULL;
}

static struct error *writer_put_names(struct writer *writer)
{
	put_u8(writer->out, 0);
	for (size_t i = 0; i < MIN(writer->anchors, G_N_ELEMENTS(kernel_anchors)); i++)
		put_string(writer->out, kernel_anchors[i]);
	for (size_t i = 0; i < writer->file->count; i++) {
		put_string(writer->out, writer->file->symbols[i].name);
		TRY(writer_flush(writer, FLUSH_BYTES));
	}
	for (size_t i = 0; i < section_count(writer->file); i++)
		put_string(writer->out, section_name(writer->file, i));
	return writer_flush(writer, 0);
}

static struct error *symbol_file_emit(const struct symbol_file *file, GByteArray *out, int fd)
{
	struct writer writer = {
		.file = file,
		.out = out,
		.fd = fd,
		.base = file->kernel_image ? KERNEL_TEXT_ADDRESS : file->base,
		.anchors = file->kernel_image ? G_N_ELEMENTS(kernel_anchors) : 0,
	};
	writer_put_headers(&writer);
	TRY(writer_put_symbols(&writer));
	return writer_put_names(&writer);
}

void symbol_file_encode(const struct symbol_file *file, GByteArray *out)
{
	/* Only writing to a descriptor can fail. */
	error_free(symbol_file_emit(file, out, -1));
}

struct error *symbol_file_write(const struct symbol_file *file, int fd)
{
	g_autoptr(GByteArray) buffer = g_byte_array_new();
	return symbol_file_emit(file, buffer, fd);
}
