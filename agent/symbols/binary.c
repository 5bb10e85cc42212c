#include "agent/symbols/binary.h"

#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "shared/token_bucket.h"

#define DELETED_MARK " (deleted)"

enum {
	VDSO_MAX = 1 << 20,
};

/* Looking at a process takes about 10 us, and trying a root 20, so each takes under 1% of a CPU. */
#define LIST_NS_PER_PROCESS (2 * NS_PER_MS)

enum {
	CONTAINERS_MAX = 1024,
	ROOTS_AT_ONCE = 8192,
	ROOTS_PER_SECOND = 256,
};

/* The host has one set of containers, and offers outlive whoever made them. */
static struct {
	GMutex lock;
	uint32_t pids[CONTAINERS_MAX];
	unsigned count;
	uint64_t expiry;
	struct token_bucket roots;
} containers = { .roots = { ROOTS_AT_ONCE, ROOTS_AT_ONCE, ROOTS_PER_SECOND } };

/* The inode of the process's mount namespace, or 0. */
static guint mount_namespace(const char *process)
{
	g_autofree char *path = g_strdup_printf("/proc/%s/ns/mnt", process);
	struct stat namespace;
	return stat(path, &namespace) == 0 ? namespace.st_ino : 0;
}

static void containers_refresh(uint64_t now)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	procfs_list_processes(pids);
	g_hash_table_add(seen, GUINT_TO_POINTER(mount_namespace("self")));
	containers.count = 0;
	for (unsigned i = 0; i < pids->len && containers.count < CONTAINERS_MAX; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		g_autofree char *name = g_strdup_printf("%d", pid);
		guint namespace = mount_namespace(name);
		if (namespace && g_hash_table_add(seen, GUINT_TO_POINTER(namespace)))
			containers.pids[containers.count++] = pid;
	}
	containers.expiry = now + pids->len * LIST_NS_PER_PROCESS;
}

/*
 * Returns a pid (uint32_t) in each mount namespace but the agent's. A build can miss thousands of
 * files a minute, so unless thorough, the list may be a moment old, and is empty while too many
 * have been asked for. Any thread may call this.
 */
static GArray *containers_list(bool thorough)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&containers.lock);
	GArray *pids = g_array_new(false, false, sizeof(uint32_t));
	uint64_t now = host_clock_now();
	token_bucket_refill(&containers.roots, now);
	if (!thorough && containers.roots.left <= 0)
		return pids;
	if (thorough || now >= containers.expiry)
		containers_refresh(now);
	containers.roots.left -= thorough ? 0 : containers.count;
	return g_array_append_vals(pids, containers.pids, containers.count);
}

char *binary_lookup_plain_path(const struct binary_lookup *lookup)
{
	size_t size = strlen(lookup->path);
	if (g_str_has_suffix(lookup->path, DELETED_MARK))
		size -= strlen(DELETED_MARK);
	return g_strndup(lookup->path, size);
}

bool binary_lookup_is_native_vdso(const struct binary_lookup *lookup)
{
	return strcmp(lookup->path, VDSO_PATH) == 0 && lookup->start > UINT32_MAX;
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
	return err ? -1 : fd_steal(&fd);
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

static int vdso_open(const struct binary_lookup *lookup)
{
	if (lookup->imported || binary_lookup_is_native_vdso(lookup))
		return vdso_open_own();
	char path[64];
	snprintf(path, sizeof(path), "/proc/%u/mem", lookup->pid);
	size_t size = MIN(lookup->end - lookup->start, VDSO_MAX);
	g_autofree uint8_t *image = g_malloc(size);
	g_auto(Fd) memory = open(path, O_RDONLY | O_CLOEXEC);
	if (memory < 0 || pread(memory, image, size, (off_t)lookup->start) != (ssize_t)size ||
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

static bool binary_find_mapped(const struct binary_lookup *lookup, const struct file_test *test,
			       struct binary *binary)
{
	char link[96];
	snprintf(link, sizeof(link), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, lookup->pid,
		 lookup->start, lookup->end);
	if (binary_try(binary, test, access_open_mapped(&binary->credentials, link)))
		return true;

	/* map_files takes privileges and the exact range; a deleted program is also here. */
	snprintf(link, sizeof(link), "/proc/%u/exe", lookup->pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	g_autofree char *path = binary_lookup_plain_path(lookup);
	return program && g_str_has_prefix(program, path) &&
	       binary_try(binary, test, access_open_mapped(&binary->credentials, link));
}

bool binary_find(const struct binary_lookup *lookup, const struct file_test *test,
		 struct binary *binary)
{
	*binary = (struct binary){ .fd = -1 };
	if (strcmp(lookup->path, VDSO_PATH) == 0)
		return binary_try(binary, test, vdso_open(lookup));
	if (lookup->path[0] != '/')
		return false;
	g_autofree char *path = binary_lookup_plain_path(lookup);
	if (lookup->imported)
		return binary_try(binary, test, access_open_regular(path));

	binary->credentials = credentials_of_process(lookup->pid);
	if (binary_find_mapped(lookup, test, binary))
		return true;

	/* By now the pid may be another program's, whose rights can only restrict. */
	struct credentials credentials =
		lookup->untrusted ? credentials_anybody : binary->credentials;
	binary->credentials = (struct credentials){ 0 };
	g_auto(Fd) their_root = access_open_root(lookup->pid);
	if (binary_try(binary, test, access_open_path(&credentials, their_root, path)))
		return true;
	g_auto(Fd) our_root = open("/", O_PATH | O_CLOEXEC);
	return binary_try(binary, test, access_open_path(&credentials, our_root, path));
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

bool binary_search_containers(const struct binary_lookup *lookup, const struct file_test *test,
			      struct binary *binary)
{
	*binary = (struct binary){ .fd = -1 };
	if (lookup->path[0] != '/')
		return false;
	g_autofree char *path = binary_lookup_plain_path(lookup);
	g_autoptr(GArray) pids = containers_list(lookup->recurring);
	for (unsigned i = 0; i < pids->len; i++) {
		g_auto(Fd) root = access_open_root(g_array_index(pids, uint32_t, i));
		if (binary_try(binary, test, access_open_path(&credentials_anybody, root, path)))
			return true;
	}
	return false;
}
