#include "shared/symbols/elf_file.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "shared/cursor.h"

/* libelf allocates whatever these claim. Real programs stay far below. */
enum {
	SECTIONS_MAX = 4096,
	SECTION_NAMES_MAX = 1 << 20,
	NOTES_MAX = 32,
	NOTE_BYTES_MAX = 64 << 10,
};

struct error *elf_file_error(const char *doing)
{
	return error_new(ERROR_INVALID, "%s: %s", doing, elf_errmsg(-1));
}

static void libelf_start(void)
{
	elf_version(EV_CURRENT);
}

/* Comes before libelf sees the file. */
static struct error *header_check(struct span header)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, libelf_start);

	if (header.size < EI_NIDENT || memcmp(header.data, ELFMAG, SELFMAG) != 0)
		return error_new(ERROR_INVALID, "not an ELF file");
	bool wide = header.data[EI_CLASS] == ELFCLASS64;
	struct cursor cursor = cursor_over(header);
	cursor.swapped = header.data[EI_DATA] == ELFDATA2MSB;
	cursor_span(&cursor, wide ? offsetof(Elf64_Ehdr, e_shoff) : offsetof(Elf32_Ehdr, e_shoff));
	uint64_t section_table = wide ? cursor_u64(&cursor) : cursor_u32(&cursor);
	cursor_span(&cursor, offsetof(Elf64_Ehdr, e_phnum) - offsetof(Elf64_Ehdr, e_flags));
	uint16_t segments = cursor_u16(&cursor);
	cursor_u16(&cursor);
	uint16_t sections = cursor_u16(&cursor);
	TRY(cursor_check(&cursor, "the ELF header"));
	/* A count of 0 with a table means that the true count is too large for its field. */
	if (sections > SECTIONS_MAX || segments > SECTIONS_MAX || (section_table && !sections))
		return error_new(ERROR_INVALID,
				 "the ELF file has more than %d sections or segments",
				 SECTIONS_MAX);
	return NULL;
}

static struct error *elf_file_accept(Elf *candidate, Elf **elf)
{
	g_autoptr(Elf) opened = candidate;
	GElf_Ehdr header;
	size_t names;
	if (!opened || !gelf_getehdr(opened, &header) || elf_getshdrstrndx(opened, &names) != 0)
		return elf_file_error("reading the ELF header");
	GElf_Shdr section;
	if (gelf_getshdr(elf_getscn(opened, names), &section) &&
	    (section.sh_size > SECTION_NAMES_MAX || section.sh_flags & SHF_COMPRESSED))
		return error_new(ERROR_INVALID, "the ELF file's section names are too large");
	*elf = g_steal_pointer(&opened);
	return NULL;
}

struct error *elf_file_open(int fd, Elf **elf)
{
	uint8_t header[sizeof(Elf64_Ehdr)];
	ssize_t size = pread(fd, header, sizeof(header), 0);
	if (size < 0)
		return error_errno(errno, "reading the ELF header");
	TRY(header_check((struct span){ header, size }));
	return elf_file_accept(elf_begin(fd, ELF_C_READ, NULL), elf);
}

struct error *elf_file_open_memory(void *image, size_t size, Elf **elf)
{
	TRY(header_check((struct span){ image, size }));
	return elf_file_accept(elf_memory(image, size), elf);
}

struct module_id elf_notes_build_id(struct span notes, unsigned alignment)
{
	static const struct span owner = { (const uint8_t *)ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU) };
	struct cursor cursor = cursor_over(notes);
	while (cursor_left(&cursor)) {
		uint32_t name_size = cursor_u32(&cursor);
		uint32_t content_size = cursor_u32(&cursor);
		uint32_t type = cursor_u32(&cursor);
		struct span name = cursor_span(&cursor, name_size);
		cursor_span(&cursor, -cursor.offset % alignment);
		struct span content = cursor_span(&cursor, content_size);
		if (content.size && type == NT_GNU_BUILD_ID && span_equal(name, owner))
			return module_id_make(MODULE_BUILD_ID, content.data, content.size);
		cursor_span(&cursor, -cursor.offset % alignment);
	}
	return (struct module_id){ 0 };
}

static struct module_id build_id_at(Elf *elf, uint64_t offset, uint64_t size, uint64_t alignment)
{
	Elf_Data *data = NULL;
	if (size <= NOTE_BYTES_MAX)
		data = elf_getdata_rawchunk(elf, (int64_t)offset, size, ELF_T_BYTE);
	if (!data)
		return (struct module_id){ 0 };
	return elf_notes_build_id((struct span){ data->d_buf, data->d_size },
				  alignment == 8 ? 8 : 4);
}

struct module_id elf_file_build_id(Elf *elf)
{
	struct module_id id = { 0 };
	int notes = 0;
	/* Sections come first, since a debug file's segments may point anywhere. */
	for (Elf_Scn *section = NULL; !id.size && (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		if (gelf_getshdr(section, &header) && header.sh_type == SHT_NOTE &&
		    notes++ < NOTES_MAX)
			id = build_id_at(elf, header.sh_offset, header.sh_size,
					 header.sh_addralign);
	}
	GElf_Phdr segment;
	for (int i = 0; !id.size && gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_NOTE && notes++ < NOTES_MAX)
			id = build_id_at(elf, segment.p_offset, segment.p_filesz, segment.p_align);
	return id;
}

bool build_ids_match(const struct module_id *a, const struct module_id *b)
{
	return a->size && b->size && memcmp(a->bytes, b->bytes, MODULE_ID_MAX) == 0;
}

const char *elf_section_name(Elf *elf, const GElf_Shdr *header)
{
	size_t names;
	const char *name = NULL;
	if (elf_getshdrstrndx(elf, &names) == 0)
		name = elf_strptr(elf, names, header->sh_name);
	return name ? name : "";
}

Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, header) &&
		    strcmp(elf_section_name(elf, header), name) == 0)
			return section;
	return NULL;
}

Elf_Scn *elf_section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

struct span elf_section_bytes(Elf_Scn *section)
{
	Elf_Data *data = section ? elf_rawdata(section, NULL) : NULL;
	if (!data || !data->d_buf)
		return (struct span){ 0 };
	return (struct span){ data->d_buf, data->d_size };
}

void elf_section_replace(Elf_Scn *section, struct span content)
{
	Elf_Data *views[] = { elf_getdata(section, NULL), elf_rawdata(section, NULL) };
	for (size_t i = 0; i < G_N_ELEMENTS(views) && views[i]; i++) {
		views[i]->d_buf = (void *)content.data;
		views[i]->d_size = content.size;
		views[i]->d_type = ELF_T_BYTE;
	}
}

const char *const dwarf_line_sections[] = {
	"info",   "abbrev",   "line", "line_str", "str", "str_offsets",
	"ranges", "rnglists", "addr", "aranges",  NULL,
};

bool section_is_dwarf(const char *name)
{
	return g_str_has_prefix(name, ".debug_") || g_str_has_prefix(name, ".zdebug_");
}

bool elf_file_has_dwarf(Elf *elf)
{
	GElf_Shdr header;
	return (elf_section_named(elf, ".debug_info", &header) ||
		elf_section_named(elf, ".zdebug_info", &header)) &&
	       header.sh_type != SHT_NOBITS && header.sh_size;
}

struct module_id elf_file_supplement(Elf *elf, const char **path)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, ".gnu_debugaltlink", &header);
	if (!section || header.sh_size > PATH_MAX + MODULE_ID_MAX)
		return (struct module_id){ 0 };
	struct cursor cursor = cursor_over(elf_section_bytes(section));
	const char *name = cursor_string(&cursor);
	struct span id = cursor_rest(&cursor);
	if (path)
		*path = name;
	return id.size ? module_id_make(MODULE_BUILD_ID, id.data, id.size)
		       : (struct module_id){ 0 };
}
