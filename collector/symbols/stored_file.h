/* The symbol files of one module: their rows in the catalog, and their bytes. */
#pragma once

#include "collector/store/catalog.h"
#include "collector/store/objects.h"
#include "collector/symbols/elf_names.h"

/* Each has a kind of contents that those before it lack. */
enum {
	STORED_FILES_MAX = 4,
	OBJECT_NAME_SIZE = 128,
};

struct stored_file {
	char object[OBJECT_NAME_SIZE];
	uint64_t size, digest;
	unsigned contents; /* 0 once it was found damaged, so that it is asked for again */
	int64_t arrival;
};

/* In order of arrival. */
struct stored_files {
	struct stored_file files[STORED_FILES_MAX];
	unsigned count;
	unsigned contents; /* of all together */
};

struct error *stored_files_list(Transaction *transaction, const char *module,
				struct stored_files *stored);

/* Adds file's row after the module's others, and drops the rows of damaged files. */
struct error *stored_files_add(Transaction *transaction, const char *module,
			       const struct stored_file *file);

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

/* Notes in the catalog which of the files are damaged. */
struct error *stored_files_mark_damaged(Catalog *catalog, Objects *objects, const char *module,
					const struct stored_files *stored);

/* The names in all files. A later file names only what the earlier ones leave unnamed. */
struct error *stored_files_read(Objects *objects, const struct stored_files *stored,
				SymbolTable **table);
