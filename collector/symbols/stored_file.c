#include "collector/symbols/stored_file.h"

#include <xxhash.h>

#include "shared/cursor.h"
#include "shared/files.h"

const struct stored_file *stored_files_find(const struct stored_files *stored, unsigned contents)
{
	for (unsigned i = 0; i < stored->count; i++)
		if (stored->files[i].contents & contents)
			return &stored->files[i];
	return NULL;
}

static struct error *elf_image_map(int fd, struct elf_image *image)
{
	g_autoptr(GError) failure = NULL;
	/* Writable for libelf's sake; the mapping is private. */
	image->mapping = g_mapped_file_new_from_fd(fd, TRUE, &failure);
	if (!image->mapping)
		return error_new(ERROR_FAILED, "%s", failure->message);
	image->size = g_mapped_file_get_length(image->mapping);
	image->bytes =
		(struct span){ (uint8_t *)g_mapped_file_get_contents(image->mapping), image->size };
	image->digest = XXH3_64bits(image->bytes.data, image->size);
	return NULL;
}

static struct error *elf_image_parse(struct elf_image *image)
{
	return elf_file_open_memory((void *)image->bytes.data, image->bytes.size, &image->elf);
}

struct error *elf_image_open(int fd, struct elf_image *image)
{
	TRY(elf_image_map(fd, image));
	return elf_image_parse(image);
}

struct error *elf_image_enter_supplement(struct elf_image *image)
{
	GElf_Shdr header;
	if (!elf_section_named(image->elf, SUPPLEMENT_SECTION, &header))
		return NULL;
	struct cursor cursor = cursor_over(image->bytes);
	cursor_span(&cursor, header.sh_offset);
	image->bytes = cursor_span(&cursor, header.sh_size);
	g_clear_pointer(&image->elf, elf_end);
	return error_wrap(elf_image_parse(image), "its dwz file");
}

void elf_image_clear(struct elf_image *image)
{
	g_clear_pointer(&image->elf, elf_end);
	g_clear_pointer(&image->mapping, g_mapped_file_unref);
}

struct error *stored_file_open_fd(Objects *objects, const struct stored_file *file,
				  struct elf_image *image, int *fd)
{
	struct error *err = objects_open(objects, file->object, fd);
	if (err && err->code == ERROR_NOT_FOUND)
		err->code = ERROR_DAMAGED;
	TRY(err);
	TRY(elf_image_map(*fd, image));
	if (image->size != file->size || image->digest != file->digest)
		return error_new(ERROR_DAMAGED, "the object %s fails its checksum", file->object);
	return elf_image_parse(image);
}

struct error *stored_file_open(Objects *objects, const struct stored_file *file,
			       struct elf_image *image)
{
	g_auto(Fd) fd = -1;
	return stored_file_open_fd(objects, file, image, &fd);
}

struct error *stored_files_mark_damaged(Catalog *catalog, Objects *objects,
					const struct stored_files *stored)
{
	for (const struct stored_file *file = stored->files; file < stored->files + stored->count;
	     file++) {
		objects_evict(objects, file->object);
		g_auto(ElfImage) image = { 0 };
		g_autoptr(Error) err =
			file->contents ? stored_file_open(objects, file, &image) : NULL;
		if (!err || err->code != ERROR_DAMAGED)
			continue;
		g_autoptr(Transaction) transaction = NULL;
		TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
		TRY(catalog_mark_symbol_file_damaged(transaction, file));
		TRY(transaction_commit(transaction));
	}
	return NULL;
}

static size_t layout_file(const struct stored_files *stored)
{
	return (stored_files_find(stored, CONTENTS_LAYOUT) ?: stored->files) - stored->files;
}

struct error *stored_files_layout(Objects *objects, const struct stored_files *stored,
				  struct layout *layout)
{
	g_auto(ElfImage) image = { 0 };
	TRY(stored_file_open(objects, &stored->files[layout_file(stored)], &image));
	*layout = layout_read(image.elf);
	return NULL;
}

static struct error *images_read(const struct elf_image *images, const struct stored_files *stored,
				 SymbolTable **table)
{
	struct layout layout = layout_read(images[layout_file(stored)].elf);
	g_autoptr(SymbolTable) all = NULL;
	TRY(elf_names_read(images[0].elf, &layout, &all));
	for (unsigned i = 1; i < stored->count; i++) {
		g_autoptr(SymbolTable) before = g_steal_pointer(&all);
		g_autoptr(SymbolTable) more = NULL;
		TRY(elf_names_read(images[i].elf, &layout, &more));
		all = symbol_table_merge(before, more);
	}
	symbol_table_set_base(all, layout_base(&layout));
	*table = g_steal_pointer(&all);
	return NULL;
}

struct error *stored_files_read(Objects *objects, const struct stored_files *stored,
				SymbolTable **table)
{
	struct elf_image images[STORED_FILES_MAX] = { 0 };
	struct error *err = NULL;
	for (unsigned i = 0; !err && i < stored->count; i++)
		err = stored_file_open(objects, &stored->files[i], &images[i]);
	if (!err)
		err = images_read(images, stored, table);
	for (unsigned i = 0; i < stored->count; i++)
		elf_image_clear(&images[i]);
	return err;
}
