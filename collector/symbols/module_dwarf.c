#include "collector/symbols/module_dwarf.h"

#include "collector/symbols/stored_file.h"

void module_dwarf_free(struct module_dwarf *dwarf)
{
	if (!dwarf)
		return;
	g_array_unref(dwarf->sections);
	g_ptr_array_unref(dwarf->content);
	g_clear_pointer(&dwarf->supplement, g_bytes_unref);
	g_free(dwarf);
}

/* NULL if that is not all inside the file. */
static GBytes *part_of(const struct elf_image *image, uint64_t offset, uint64_t size)
{
	g_autoptr(GBytes) whole = g_mapped_file_get_bytes(image->mapping);

	if (offset > image->size || size > image->size - offset)
		return NULL;
	return g_bytes_new_from_bytes(whole, offset, size);
}

static void add_section(struct module_dwarf *dwarf, const struct elf_image *image, const char *name)
{
	GElf_Shdr header;
	GElf_Chdr compression;
	Elf_Scn *section = elf_section_named(image->elf, name, &header);

	if (!section || header.sh_type == SHT_NOBITS)
		return;

	/* The header of a compressed section is shorter in a 32-bit file. */
	bool compressed = gelf_getchdr(section, &compression);
	size_t old_head = compressed ? gelf_fsize(image->elf, ELF_T_CHDR, 1, EV_CURRENT) : 0;
	size_t new_head = compressed ? sizeof(compression) : 0;
	GBytes *body = part_of(image, header.sh_offset + old_head, header.sh_size - old_head);
	if (!body)
		return;
	g_ptr_array_add(dwarf->content, g_bytes_new(&compression, new_head));
	g_ptr_array_add(dwarf->content, body);

	struct symbol_file_section added = { g_intern_string(name), compressed ? SHF_COMPRESSED : 0,
					     new_head + g_bytes_get_size(body) };
	g_array_append_val(dwarf->sections, added);
}

/* Only the sections that give lines and functions, not the locations of variables. */
static void add_sections(struct module_dwarf *dwarf, const struct elf_image *image)
{
	for (const char *const *kind = dwarf_line_sections; *kind; kind++) {
		g_autofree char *plain = g_strconcat(".debug_", *kind, NULL);
		g_autofree char *compressed = g_strconcat(".zdebug_", *kind, NULL);

		add_section(dwarf, image, plain);
		add_section(dwarf, image, compressed);
	}
}

/* The file's own link holds a path that a host chose, which the reader must not be led to. */
static struct error *add_supplement(struct module_dwarf *dwarf, Objects *objects,
				    const struct stored_file *file, struct module_id id)
{
	g_auto(ElfImage) image = { 0 };

	TRY(stored_file_open(objects, file, &image));

	const uint8_t *start = image.bytes.data;
	TRY(elf_image_enter_supplement(&image));
	dwarf->supplement = part_of(&image, image.bytes.data - start, image.bytes.size);

	GByteArray *link = g_byte_array_new();
	put_string(link, SUPPLEMENT_FILE_NAME);
	put_bytes(link, id.bytes, id.size);

	struct symbol_file_section added = { ".gnu_debugaltlink", 0, link->len };
	g_array_append_val(dwarf->sections, added);
	g_ptr_array_add(dwarf->content, g_byte_array_free_to_bytes(link));
	return NULL;
}

struct error *module_dwarf_read(Objects *objects, const struct stored_files *stored,
				struct module_dwarf **out)
{
	const struct stored_file *own = stored_files_find(stored, CONTENTS_DWARF);
	const struct stored_file *supplement = stored_files_find(stored, CONTENTS_SUPPLEMENT);
	g_auto(ElfImage) image = { 0 };

	*out = NULL;
	if (!own)
		return NULL;
	TRY(stored_file_open(objects, own, &image));

	/* binutils would complain of every name that is missing. */
	struct module_id needed = elf_file_supplement(image.elf, NULL);
	if ((needed.size && !supplement) || image.bytes.data[EI_DATA] != ELFDATA2LSB)
		return NULL;

	g_autoptr(ModuleDwarf) dwarf = g_new(struct module_dwarf, 1);
	*dwarf = (struct module_dwarf){
		.sections = g_array_new(false, false, sizeof(struct symbol_file_section)),
		.content = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
	};
	add_sections(dwarf, &image);
	if (needed.size)
		TRY(add_supplement(dwarf, objects, supplement, needed));
	*out = g_steal_pointer(&dwarf);
	return NULL;
}
