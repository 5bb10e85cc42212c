#include "agent/symbols/debug_file.h"

#include <fcntl.h>
#include <limits.h>
#include <zlib.h>

#include "shared/cursor.h"
#include "shared/files.h"
#include "shared/symbols/dwarf_section.h"

enum {
	CHECKSUM_BLOCK = 128 << 10,
	CHECKSUMMED_BYTES_MAX = 1 << 30,
};

/* What a binary says of its debug file. */
typedef struct debug_link {
	const struct module_id *module;
	char *name; /* from .gnu_debuglink, like the checksum; or NULL */
	uint32_t checksum;
	bool to_supplement;
} DebugLink;

static void debug_link_clear(struct debug_link *link)
{
	g_free(link->name);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DebugLink, debug_link_clear)

static struct debug_link debug_link_read(Elf *elf, const struct module_id *module)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_section_named(elf, ".gnu_debuglink", &header);
	if (!section || header.sh_size > PATH_MAX)
		return (struct debug_link){ module };
	struct cursor cursor = cursor_over(elf_section_bytes(section));
	const char *name = cursor_string(&cursor);
	cursor_span(&cursor, -cursor.offset % 4);
	uint32_t checksum = cursor_u32(&cursor);
	bool usable = !cursor.overrun && !strchr(name, '/');
	return (struct debug_link){ module, usable ? g_strdup(name) : NULL, checksum };
}

static bool file_has_checksum(int fd, uint32_t expected)
{
	g_autofree uint8_t *block = g_malloc(CHECKSUM_BLOCK);
	uLong checksum = 0;
	ssize_t size = -1;
	for (off_t at = 0;
	     at < CHECKSUMMED_BYTES_MAX && (size = pread(fd, block, CHECKSUM_BLOCK, at)) > 0;
	     at += size)
		checksum = crc32(checksum, block, size);
	return size == 0 && checksum == expected;
}

bool debug_file_holds_only_dwarf(Elf *elf)
{
	GElf_Shdr header;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (!gelf_getshdr(section, &header) ||
		    (header.sh_flags & SHF_ALLOC && header.sh_type != SHT_NOTE))
			return false;
	return elf_section_named(elf, ".debug_str", &header) || elf_file_has_dwarf(elf) ||
	       dwarf_section_find(elf, "info.dwo");
}

static bool debug_file_matches(void *context, int fd)
{
	const struct debug_link *link = context;
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	GElf_Shdr header;
	if (err || (link->to_supplement ? !debug_file_holds_only_dwarf(elf)
					: !elf_section_of_type(elf, SHT_SYMTAB, &header)))
		return false;
	struct module_id id = elf_file_build_id(elf);
	return link->module->kind == MODULE_BUILD_ID
		       ? build_ids_match(&id, link->module)
		       : link->name && file_has_checksum(fd, link->checksum);
}

/* Takes candidate, which may be -1, and gives it back if it is the right file. */
static int debug_file_check(int candidate, const struct file_test *test)
{
	g_auto(Fd) fd = candidate;
	return fd >= 0 && test->passes(test->context, fd) ? fd_steal(&fd) : -1;
}

static char *build_id_path(const struct module_id *module)
{
	char hex[MODULE_HEX_SIZE];
	module_id_hex(module, hex);
	return g_strdup_printf(DEBUG_DIRECTORY "/.build-id/%.2s/%s.debug", hex, hex + 2);
}

static GPtrArray *debug_paths(const struct binary_lookup *lookup, const struct debug_link *link)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(paths, build_id_path(link->module));
	if (lookup->path[0] != '/')
		return paths;

	g_autofree char *path = binary_lookup_plain_path(lookup);
	g_autofree char *directory = g_path_get_dirname(path);
	if (link->name) {
		g_ptr_array_add(paths, g_build_filename(directory, link->name, NULL));
		g_ptr_array_add(paths, g_build_filename(directory, ".debug", link->name, NULL));
		g_ptr_array_add(paths,
				g_build_filename(DEBUG_DIRECTORY, directory, link->name, NULL));
	}
	g_ptr_array_add(paths, g_strconcat(DEBUG_DIRECTORY, path, ".debug", NULL));
	g_ptr_array_add(paths, g_strconcat(DEBUG_DIRECTORY, path, NULL));
	return paths;
}

/* Whether all who can read the binary can read the debug file. */
static bool has_same_readers(int binary_fd, int debug_fd)
{
	struct stat binary, debug;
	if (fstat(binary_fd, &binary) != 0 || fstat(debug_fd, &debug) != 0)
		return false;
	mode_t readers = binary.st_mode & (S_IRGRP | S_IROTH);
	return debug.st_mode & S_IROTH ||
	       (debug.st_uid == binary.st_uid && debug.st_gid == binary.st_gid &&
		(debug.st_mode & readers) == readers);
}

/* The binary chose this path, and the process never opened it: unknown rights grant little. */
static int debug_file_open(const struct binary *binary, int root, const char *path)
{
	if (binary->credentials.known)
		return access_open_path(&binary->credentials, root, path);
	if (g_str_has_prefix(path, DEBUG_DIRECTORY "/"))
		return access_open_path(&credentials_anybody, root, path);
	g_auto(Fd) fd = access_open_path(&binary->credentials, root, path);
	return fd >= 0 && has_same_readers(binary->fd, fd) ? fd_steal(&fd) : -1;
}

int debug_file_search(const struct binary_lookup *lookup, const struct binary *binary,
		      const GPtrArray *paths, const struct file_test *test)
{
	int fd = -1;
	if (lookup->imported) {
		for (guint i = 0; fd < 0 && i < paths->len; i++)
			fd = debug_file_check(access_open_regular(paths->pdata[i]), test);
		return fd;
	}
	g_auto(Fd) their_root = access_open_root(lookup->pid);
	g_auto(Fd) our_root = open("/", O_PATH | O_CLOEXEC);
	for (guint i = 0; fd < 0 && i < paths->len; i++) {
		fd = debug_file_check(debug_file_open(binary, their_root, paths->pdata[i]), test);
		if (fd < 0)
			fd = debug_file_check(debug_file_open(binary, our_root, paths->pdata[i]),
					      test);
	}
	return fd;
}

int debug_file_find(const struct binary_lookup *lookup, const struct binary *binary,
		    const struct module_id *module)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(binary->fd, &elf);
	GElf_Shdr header;
	if (err || (elf_section_of_type(elf, SHT_SYMTAB, &header) && elf_file_has_dwarf(elf)))
		return -1;

	g_auto(DebugLink) link = debug_link_read(elf, module);
	g_autoptr(GPtrArray) paths = debug_paths(lookup, &link);
	if (lookup->imported)
		g_ptr_array_add(paths, perf_cache_path(module, "debug"));
	return debug_file_search(lookup, binary, paths,
				 &(struct file_test){ debug_file_matches, &link });
}

bool debug_file_still_matches(int debug_fd, int binary_fd, const struct module_id *module)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(binary_fd, &elf);
	if (err)
		return false;
	g_auto(DebugLink) link = debug_link_read(elf, module);
	return debug_file_matches(&link, debug_fd);
}

int debug_file_find_supplement(const struct binary_lookup *lookup, const struct binary *binary,
			       int dwarf_fd)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(dwarf_fd, &elf);
	const char *name = NULL;
	struct module_id id = err ? (struct module_id){ 0 } : elf_file_supplement(elf, &name);
	if (!id.size)
		return -1;

	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(paths, build_id_path(&id));
	if (lookup->path[0] == '/') {
		g_autofree char *directory = g_path_get_dirname(lookup->path);
		g_ptr_array_add(paths, g_canonicalize_filename(name, directory));
	}
	struct debug_link link = { &id, .to_supplement = true };
	return debug_file_search(lookup, binary, paths,
				 &(struct file_test){ debug_file_matches, &link });
}
