#include "agent/symbols/binary.h"

#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "agent/symbols/containers.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"

#define DELETED_MARK " (deleted)"

enum {
	VDSO_MAX = 1 << 20,
};

char *sighting_plain_path(const struct sighting *sighting)
{
	size_t size = strlen(sighting->path);
	if (g_str_has_suffix(sighting->path, DELETED_MARK))
		size -= strlen(DELETED_MARK);
	return g_strndup(sighting->path, size);
}

bool sighting_is_native_vdso(const struct sighting *sighting)
{
	return strcmp(sighting->path, VDSO_PATH) == 0 && sighting->start > UINT32_MAX;
}

char *perf_cache_path(const struct module_id *module, const char *entry)
{
	char hex[MODULE_HEX_SIZE];
	module_id_hex(module, hex);
	return g_strdup_printf("%s/.debug/.build-id/%.2s/%s/%s", g_get_home_dir(), hex, hex + 2,
			       entry);
}

static int memory_file(struct span content)
{
	g_auto(Fd) fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0)
		return -1;
	g_autoptr(Error) err = fd_write_all(fd, content, "a copy of the vDSO");
	return err ? -1 : g_steal_fd(&fd);
}

static int vdso_open_own(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the address as a number. */
	const ElfW(Ehdr) *image = (const void *)getauxval(AT_SYSINFO_EHDR);
	if (!image)
		return -1;
	/* The section headers come last. */
	size_t size = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
	return memory_file((struct span){ (const uint8_t *)image, size });
}

/* After an exec, the start of any other file may lie at the address. Only a vDSO is there whole. */
static bool is_whole_file(void *image, size_t size)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open_memory(image, size, &elf);
	GElf_Shdr header;
	return !err && elf_section_named(elf, ".text", &header);
}

static int vdso_open(const struct sighting *sighting)
{
	if (sighting->imported || sighting_is_native_vdso(sighting))
		return vdso_open_own();
	char path[64];
	snprintf(path, sizeof(path), "/proc/%u/mem", sighting->pid);
	size_t size = MIN(sighting->end - sighting->start, VDSO_MAX);
	g_autofree uint8_t *image = g_malloc(size);
	g_auto(Fd) memory = open(path, O_RDONLY | O_CLOEXEC);
	if (memory < 0 || pread(memory, image, size, (off_t)sighting->start) != (ssize_t)size ||
	    !is_whole_file(image, size))
		return -1;
	return memory_file((struct span){ image, size });
}

/* Takes fd, which may be -1. */
static bool binary_try(struct binary *binary, const struct file_test *test, int fd)
{
	if (fd >= 0 && test->passes(test->context, fd)) {
		binary->fd = fd;
		return true;
	}
	fd_close(fd);
	return false;
}

static bool binary_find_mapped(const struct sighting *sighting, const struct file_test *test,
			       struct binary *binary)
{
	char link[96];
	snprintf(link, sizeof(link), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, sighting->pid,
		 sighting->start, sighting->end);
	if (binary_try(binary, test, access_open_mapped(&binary->reader, link)))
		return true;

	/* map_files takes privileges and the exact range; a deleted program is also here. */
	snprintf(link, sizeof(link), "/proc/%u/exe", sighting->pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	g_autofree char *path = sighting_plain_path(sighting);
	return program && g_str_has_prefix(program, path) &&
	       binary_try(binary, test, access_open_mapped(&binary->reader, link));
}

bool binary_find(const struct sighting *sighting, const struct file_test *test,
		 struct binary *binary)
{
	*binary = (struct binary){ .fd = -1 };
	if (strcmp(sighting->path, VDSO_PATH) == 0)
		return binary_try(binary, test, vdso_open(sighting));
	if (sighting->path[0] != '/')
		return false;
	g_autofree char *path = sighting_plain_path(sighting);
	if (sighting->imported)
		return binary_try(binary, test, access_open_regular(path));

	binary->reader = reader_of_process(sighting->pid);
	if (binary_find_mapped(sighting, test, binary))
		return true;

	/* By now the pid may be another program's, whose rights can only restrict. */
	struct reader reader = sighting->suspect ? reader_anybody : binary->reader;
	binary->reader = (struct reader){ 0 };
	g_auto(Fd) their_root = access_open_root(sighting->pid);
	if (binary_try(binary, test, access_open_path(&reader, their_root, path)))
		return true;
	g_auto(Fd) our_root = open("/", O_PATH | O_CLOEXEC);
	return binary_try(binary, test, access_open_path(&reader, our_root, path));
}

bool binary_find_cached(const struct module_id *module, const struct file_test *test,
			struct binary *binary)
{
	g_autofree char *file = perf_cache_path(module, "elf");
	g_autofree char *vdso = perf_cache_path(module, "vdso");
	g_autofree char *debug = perf_cache_path(module, "debug"); /* as in a symbols.tar */
	return binary_try(binary, test, access_open_regular(file)) ||
	       binary_try(binary, test, access_open_regular(vdso)) ||
	       binary_try(binary, test, access_open_regular(debug));
}

bool binary_search_containers(const struct sighting *sighting, const struct file_test *test,
			      struct binary *binary)
{
	*binary = (struct binary){ .fd = -1 };
	if (sighting->path[0] != '/')
		return false;
	g_autofree char *path = sighting_plain_path(sighting);
	g_autoptr(GArray) pids = containers_list(sighting->recurring);
	for (unsigned i = 0; i < pids->len; i++) {
		g_auto(Fd) root = access_open_root(g_array_index(pids, uint32_t, i));
		if (binary_try(binary, test, access_open_path(&reader_anybody, root, path)))
			return true;
	}
	return false;
}
