#include "agent/symbols/debug_extract.h"

#include <errno.h>
#include <sys/stat.h>

#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "shared/symbols/go_table.h"
#include "shared/symbols/plt.h"
#include "shared/symbols/split_dwarf.h"
#include "shared/symbols/symbol_file.h"

enum {
	FILE_BYTES_MAX = 512 << 20,
	GO_TABLE_READ_MAX = 32 << 20,
	SECTION_NAME_MAX = 255,
	COPY_BLOCK = 128 << 10,
	CONTENT_ALIGNMENT = 8,
};

/* A section of the result. Its content is copied piecewise, so a large file takes no memory. */
struct part {
	GElf_Shdr header;
	int fd; /* with the content at from; or -1, with it in bytes */
	uint64_t from;
	const GByteArray *bytes;
};

struct extract {
	GArray *parts; /* without the null section, so section N is part N - 1 */
	GByteArray *names;
};

static bool is_dwarf(const char *name)
{
	return section_is_dwarf(name) || strcmp(name, ".gnu_debugaltlink") == 0;
}

static uint64_t dwarf_size(Elf *elf)
{
	uint64_t size = 0;
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && is_dwarf(elf_section_name(elf, &header)))
			size += MIN(header.sh_size, UINT32_MAX);
	return size;
}

uint64_t debug_extract_dwarf_size(int fd)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	return !err && elf_file_has_dwarf(elf) ? dwarf_size(elf) : 0;
}

static bool dwarf_fits(Elf *elf)
{
	return dwarf_size(elf) <= DEBUG_EXTRACT_DWARF_MAX;
}

static bool holds_names(const GElf_Shdr *header, const char *name, bool has_symtab)
{
	if (header->sh_type == SHT_SYMTAB || header->sh_type == SHT_DYNSYM ||
	    strcmp(name, ".dynstr") == 0 || strcmp(name, ".strtab") == 0)
		return true;
	return !has_symtab && strcmp(name, ".gnu_debugdata") == 0;
}

/* From Go 1.26 on, only .go.module says where the table's functions start. */
static bool is_go_table(const char *name)
{
	return g_str_has_suffix(name, ".gopclntab") || strcmp(name, ".go.module") == 0;
}

static struct part *extract_add(struct extract *extract, GElf_Shdr header, const char *name, int fd)
{
	struct part part = { .header = header, .fd = fd, .from = header.sh_offset };
	part.header.sh_name = extract->names->len;
	put_bytes(extract->names, name, strnlen(name, SECTION_NAME_MAX));
	put_u8(extract->names, 0);
	g_array_append_val(extract->parts, part);
	return &g_array_index(extract->parts, struct part, extract->parts->len - 1);
}

/* Finding them takes the whole table into memory. */
static void extract_add_go_inlines(struct extract *extract, Elf *elf, int fd)
{
	GElf_Shdr header;
	struct go_table table;
	if (!go_table_section(elf, &header) || header.sh_size > GO_TABLE_READ_MAX ||
	    !go_table_open(elf, &table))
		return;
	header = (GElf_Shdr){ .sh_type = SHT_PROGBITS, .sh_addralign = 1 };
	header.sh_size = go_table_find_inlines(elf, &table, &header.sh_offset).size;
	if (header.sh_size)
		extract_add(extract, header, GO_INLINES_SECTION, fd);
}

/* Keeps the place of every section, because symbols refer to them by number. */
static struct error *extract_add_binary(struct extract *extract, Elf *elf, int fd,
					bool has_debug_file)
{
	GElf_Shdr header;
	bool has_symtab = has_debug_file || elf_section_of_type(elf, SHT_SYMTAB, &header);
	bool with_dwarf = !has_debug_file && dwarf_fits(elf);
	/* Go's own table has names and lines. */
	bool with_go = !has_debug_file && !(has_symtab && elf_file_has_dwarf(elf));
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header))
			return elf_file_error("reading a section header");
		const char *name = elf_section_name(elf, &header);
		bool superseded = has_debug_file &&
				  (header.sh_type == SHT_SYMTAB || strcmp(name, ".strtab") == 0);
		if (!superseded &&
		    (holds_names(&header, name, has_symtab) || (with_dwarf && is_dwarf(name)) ||
		     (with_go && is_go_table(name)))) {
			extract_add(extract, header, name, fd);
		} else if (header.sh_flags & SHF_ALLOC && header.sh_type != SHT_NOTE) {
			header.sh_type = SHT_NOBITS;
			extract_add(extract, header, name, -1);
		} else {
			extract_add(extract, (GElf_Shdr){ 0 }, "", -1);
		}
	}
	if (with_go)
		extract_add_go_inlines(extract, elf, fd);
	return NULL;
}

static struct error *extract_add_debug_file(struct extract *extract, Elf *elf, int fd)
{
	GElf_Shdr symbols, header;
	if (!elf_section_of_type(elf, SHT_SYMTAB, &symbols) ||
	    !gelf_getshdr(elf_getscn(elf, symbols.sh_link), &header))
		return elf_file_error("reading the debug file's symbol table");
	extract_add(extract, header, ".strtab", fd);
	symbols.sh_link = extract->parts->len;
	extract_add(extract, symbols, ".symtab", fd);

	if (!dwarf_fits(elf))
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, &header) && is_dwarf(elf_section_name(elf, &header)))
			extract_add(extract, header, elf_section_name(elf, &header), fd);
	return NULL;
}

static void extract_add_supplement(struct extract *extract, int fd)
{
	struct stat status;
	if (fd >= 0 && fstat(fd, &status) == 0 && status.st_size <= DEBUG_EXTRACT_DWARF_MAX)
		extract_add(extract,
			    (GElf_Shdr){ .sh_type = SHT_PROGBITS,
					 .sh_size = status.st_size,
					 .sh_addralign = CONTENT_ALIGNMENT },
			    SUPPLEMENT_SECTION, fd);
}

static void extract_add_own(struct extract *extract, uint32_t type, const char *name,
			    GByteArray *bytes)
{
	GElf_Shdr header = { .sh_type = type, .sh_addralign = type == SHT_NOTE ? 4 : 1 };
	struct part *part = extract_add(extract, header, name, -1);
	part->bytes = bytes;
	part->header.sh_size = bytes->len;
}

static GByteArray *plt_stubs_encode(Elf *binary)
{
	g_autoptr(GArray) stubs = plt_stubs_list(binary);
	GByteArray *bytes = g_byte_array_new();
	put_bytes(bytes, stubs->data, stubs->len * sizeof(struct plt_stub));
	return bytes;
}

static bool part_has_content(const struct part *part)
{
	return part->header.sh_type != SHT_NOBITS && (part->fd >= 0 || part->bytes);
}

static struct error *extract_lay_out(struct extract *extract, uint64_t offset)
{
	for (guint i = 0; i < extract->parts->len; i++) {
		struct part *part = &g_array_index(extract->parts, struct part, i);
		if (!part_has_content(part))
			continue;
		offset += -offset % CONTENT_ALIGNMENT;
		part->header.sh_offset = offset;
		part->header.sh_addralign = MIN(part->header.sh_addralign, CONTENT_ALIGNMENT);
		offset += MIN(part->header.sh_size, FILE_BYTES_MAX);
		if (offset > FILE_BYTES_MAX)
			return error_new(ERROR_LIMIT, "its symbols take more than %d MiB",
					 FILE_BYTES_MAX >> 20);
	}
	return NULL;
}

/* The loadable segments stay as they are: they turn offsets in the binary into addresses. */
static GArray *segments_read(Elf *elf)
{
	GArray *segments = g_array_new(FALSE, FALSE, sizeof(GElf_Phdr));
	GElf_Phdr segment;
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD)
			g_array_append_val(segments, segment);
	return segments;
}

/* libelf writes the headers, in the binary's class and byte order, ahead of all content. */
static struct error *extract_write_headers(struct extract *extract, Elf *binary, int out)
{
	g_autoptr(GArray) segments = segments_read(binary);
	GElf_Ehdr header;
	g_autoptr(Elf) elf = elf_begin(out, ELF_C_WRITE, NULL);
	if (!elf || !gelf_getehdr(binary, &header) || !gelf_newehdr(elf, gelf_getclass(binary)))
		return elf_file_error("starting the symbol file");
	header.e_phoff = gelf_fsize(elf, ELF_T_EHDR, 1, EV_CURRENT);
	header.e_shoff = header.e_phoff + gelf_fsize(elf, ELF_T_PHDR, segments->len, EV_CURRENT);
	header.e_shstrndx = extract->parts->len;
	TRY(extract_lay_out(
		extract,
		header.e_shoff + gelf_fsize(elf, ELF_T_SHDR, extract->parts->len + 1, EV_CURRENT)));

	bool written = gelf_update_ehdr(elf, &header) && gelf_newphdr(elf, segments->len);
	for (guint i = 0; written && i < segments->len; i++)
		written = gelf_update_phdr(elf, (int)i, &g_array_index(segments, GElf_Phdr, i));
	for (guint i = 0; written && i < extract->parts->len; i++)
		written = gelf_update_shdr(elf_newscn(elf),
					   &g_array_index(extract->parts, struct part, i).header);
	elf_flagelf(elf, ELF_C_SET, ELF_F_LAYOUT | ELF_F_PERMISSIVE);
	if (!written || elf_update(elf, ELF_C_WRITE) < 0)
		return elf_file_error("writing the symbol file's headers");
	return NULL;
}

static struct error *part_write(const struct part *part, int out)
{
	if (lseek(out, (off_t)part->header.sh_offset, SEEK_SET) < 0)
		return error_errno(errno, "writing the symbol file");
	if (part->bytes)
		return fd_write_all(out, span_of_array(part->bytes), "the symbol file");
	g_autofree uint8_t *block = g_malloc(COPY_BLOCK);
	for (uint64_t done = 0; done < part->header.sh_size; done += COPY_BLOCK) {
		size_t size = MIN(part->header.sh_size - done, COPY_BLOCK);
		TRY(fd_read_at(part->fd, part->from + done, block, size, "a section"));
		TRY(fd_write_all(out, (struct span){ block, size }, "the symbol file"));
	}
	return NULL;
}

struct error *debug_extract_write(int binary_fd, int debug_fd, int supplement_fd,
				  const struct module_id *module, int out)
{
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct part));
	g_autoptr(GByteArray) names = g_byte_array_new();
	g_autoptr(GByteArray) note = g_byte_array_new();
	struct extract extract = { parts, names };
	put_u8(names, 0);

	g_autoptr(Elf) binary = NULL;
	g_autoptr(Elf) debug = NULL;
	TRY(elf_file_open(binary_fd, &binary));
	TRY(extract_add_binary(&extract, binary, binary_fd, debug_fd >= 0));
	if (debug_fd >= 0) {
		TRY(elf_file_open(debug_fd, &debug));
		TRY(extract_add_debug_file(&extract, debug, debug_fd));
	}
	extract_add_supplement(&extract, supplement_fd);
	extract_add(&extract, (GElf_Shdr){ .sh_type = SHT_PROGBITS, .sh_addralign = 1 },
		    SPLIT_FILES_SECTION, -1);
	g_autoptr(GByteArray) stubs = plt_stubs_encode(binary);
	extract_add_own(&extract, SHT_PROGBITS, PLT_STUBS_SECTION, stubs);
	symbol_file_put_note(note, module);
	extract_add_own(&extract, SHT_NOTE, ".note.gnu.build-id", note);
	extract_add_own(&extract, SHT_STRTAB, ".shstrtab", names);

	TRY(extract_write_headers(&extract, binary, out));
	for (guint i = 0; i < parts->len; i++)
		if (part_has_content(&g_array_index(parts, struct part, i)))
			TRY(part_write(&g_array_index(parts, struct part, i), out));
	return NULL;
}

/* Split DWARF is read only from little-endian files, so the fields need no conversion. */
static struct error *section_move(int out, Elf *elf, Elf_Scn *section, const GElf_Shdr *header)
{
	GElf_Ehdr file;
	if (!gelf_getehdr(elf, &file))
		return elf_file_error("reading the symbol file");
	const uint64_t wide[] = { header->sh_offset, header->sh_size };
	const uint32_t narrow[] = { header->sh_offset, header->sh_size };
	bool is_wide = gelf_getclass(elf) == ELFCLASS64;
	size_t size = is_wide ? sizeof(wide) : sizeof(narrow);
	uint64_t at = file.e_shoff + elf_ndxscn(section) * file.e_shentsize +
		      (is_wide ? offsetof(Elf64_Shdr, sh_offset) : offsetof(Elf32_Shdr, sh_offset));
	if (pwrite(out, is_wide ? (const void *)wide : narrow, size, (off_t)at) != (ssize_t)size)
		return error_errno(errno, "writing the symbol file");
	return NULL;
}

struct error *debug_extract_append_split_file(int out, int fd)
{
	g_autoptr(Elf) elf = NULL;
	TRY(elf_file_open(out, &elf));
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, SPLIT_FILES_SECTION, &header);
	struct stat written, file;
	if (!section || fstat(out, &written) != 0 || fstat(fd, &file) != 0)
		return error_errno(errno, "adding split DWARF to the symbol file");
	uint64_t size = file.st_size;
	if (header.sh_size + size > DEBUG_EXTRACT_DWARF_MAX) {
		if (header.sh_size && ftruncate(out, (off_t)header.sh_offset) != 0)
			return error_errno(errno, "writing the symbol file");
		TRY(section_move(out, elf, section, &(GElf_Shdr){ 0 }));
		return error_new(ERROR_LIMIT, "its split DWARF takes more than %d MiB",
				 DEBUG_EXTRACT_DWARF_MAX >> 20);
	}

	uint64_t start = written.st_size + -(uint64_t)written.st_size % CONTENT_ALIGNMENT;
	g_autoptr(GByteArray) prefix = g_byte_array_new();
	put_u64(prefix, size);
	TRY(part_write(&(struct part){ { .sh_offset = start }, .bytes = prefix }, out));
	TRY(part_write(&(struct part){ { .sh_offset = start + prefix->len, .sh_size = size }, fd },
		       out));
	if (!header.sh_size)
		header.sh_offset = start;
	header.sh_size = start + prefix->len + size - header.sh_offset;
	return section_move(out, elf, section, &header);
}
