/* Opens a module's stored symbol files as ELF images, checks them, and reads their names. */
#pragma once

#include "collector/catalog/symbol_files.h"
#include "collector/objects/objects.h"
#include "collector/symbols/elf_names.h"

/* The first that has any of contents, or NULL. */
const struct stored_file *stored_files_find(const struct stored_files *stored, unsigned contents);

/* An ELF file in memory. */
typedef struct elf_image {
	GMappedFile *mapping;
	Elf *elf;
	struct span bytes; /* elf's */
	uint64_t size, digest;
} ElfImage;

struct error *elf_image_open(int fd, struct elf_image *image);
void elf_image_clear(struct elf_image *image);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ElfImage, elf_image_clear)

/* If image is an agent's symbol file with a supplement inside, makes it that supplement. */
struct error *elf_image_enter_supplement(struct elf_image *image);

/* ERROR_DAMAGED if the object is not what was stored. */
struct error *stored_file_open(Objects *objects, const struct stored_file *file,
			       struct elf_image *image);

/* The same, and the caller closes *fd, also on failure. */
struct error *stored_file_open_fd(Objects *objects, const struct stored_file *file,
				  struct elf_image *image, int *fd);

/* The layout of the binary itself, where there is one; else what the first file suggests. */
struct error *stored_files_layout(Objects *objects, const struct stored_files *stored,
				  struct layout *layout);

/* Checks the files, and marks the damaged ones in the catalog. */
struct error *stored_files_mark_damaged(Catalog *catalog, Objects *objects,
					const struct stored_files *stored);

/* The names in all files. A later file names only what the earlier ones leave unnamed. */
struct error *stored_files_read(Objects *objects, const struct stored_files *stored,
				SymbolTable **table);
