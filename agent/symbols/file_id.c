#include "agent/symbols/file_id.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "agent/host/host_clock.h"
#include "agent/symbols/binary.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"

enum {
	HASHED_BYTES_MAX = 512 << 20,
	HASH_BLOCK = 128 << 10,
	FILES_MAX = 8192,
};

#define HOLD_US (2 * G_TIME_SPAN_SECOND)

enum {
	MAPPED_FILES_MAX = 1024
};

struct mapped_file {
	int fd;
	int64_t used_us;
};

/*
 * Holds, for a few seconds after each use, the mapped files that no path of the agent's leads to,
 * as in containers. Checking such a file then costs one fstat(), and works when its process is
 * gone.
 */
typedef struct mapped_files {
	GHashTable *held; /* by mapped_file_key() */
	unsigned capacity;
} MappedFiles;

/* While the file is open, no other gets its numbers. But btrfs repeats them in each subvolume. */
static char *mapped_file_key(const struct mmap_record *mmap)
{
	return g_strdup_printf("%u:%u %" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT " %s", mmap->major,
			       mmap->minor, mmap->inode, mmap->inode_generation, mmap->path);
}

static void mapped_file_free(void *file)
{
	close(((struct mapped_file *)file)->fd);
	g_free(file);
}

static MappedFiles *mapped_files_new(void)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	MappedFiles *files = g_new(MappedFiles, 1);
	files->held = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, mapped_file_free);
	files->capacity = MIN(limit.rlim_cur / 16, MAPPED_FILES_MAX);
	return files;
}

static void mapped_files_free(MappedFiles *files)
{
	g_hash_table_unref(files->held);
	g_free(files);
}

/* Returns the descriptor, borrowed, of the inode that the record names, or -1. */
static int mapped_files_find(MappedFiles *files, const struct mmap_record *mmap)
{
	g_autofree char *key = mapped_file_key(mmap);
	struct mapped_file *file = g_hash_table_lookup(files->held, key);
	if (!file)
		return -1;
	file->used_us = g_get_monotonic_time();
	return file->fd;
}

/* Keeps a copy of fd, unless too many are held. */
static void mapped_files_add(MappedFiles *files, const struct mmap_record *mmap, int fd)
{
	if (g_hash_table_size(files->held) >= files->capacity)
		return;
	struct mapped_file file = { fcntl(fd, F_DUPFD_CLOEXEC, 0), g_get_monotonic_time() };
	if (file.fd >= 0)
		g_hash_table_insert(files->held, mapped_file_key(mmap),
				    g_memdup2(&file, sizeof(file)));
}

static gboolean is_older(void *key, void *file, void *time_us)
{
	return ((struct mapped_file *)file)->used_us < *(int64_t *)time_us;
}

/* Closes the files that were not used lately, so that they pin no mount. True if any are left. */
static bool mapped_files_close_idle(MappedFiles *files)
{
	int64_t oldest_us = g_get_monotonic_time() - HOLD_US;
	g_hash_table_foreach_remove(files->held, is_older, &oldest_us);
	return g_hash_table_size(files->held) > 0;
}

/* Changes whenever the content does. */
struct file_version {
	uint64_t device, inode, size;
	struct timespec modified, changed;
};

struct known_file {
	struct file_version version;
	struct module_id module;
	uint64_t generation; /* of its inode, as a record has named it */
};

struct file_id_cache {
	GHashTable *files; /* struct known_file, as a set by version */
	MappedFiles *elsewhere;
	struct module_id native_vdso;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH3_state_t, XXH3_freeState)

static struct module_id content_hash(int fd)
{
	struct stat file;
	g_autoptr(XXH3_state_t) state = XXH3_createState();
	if (!state || fstat(fd, &file) != 0 || file.st_size > HASHED_BYTES_MAX)
		return (struct module_id){ 0 };
	XXH3_128bits_reset(state);
	g_autofree uint8_t *block = g_malloc(HASH_BLOCK);
	for (off_t offset = 0; offset < file.st_size; offset += HASH_BLOCK) {
		size_t size = MIN(file.st_size - offset, HASH_BLOCK);
		g_autoptr(Error) err = fd_read_at(fd, offset, block, size, "a binary");
		if (err)
			return (struct module_id){ 0 };
		XXH3_128bits_update(state, block, size);
	}
	XXH128_canonical_t hash;
	XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(state));
	return module_id_make(MODULE_CONTENT_HASH, hash.digest, sizeof(hash.digest));
}

static struct module_id read_id(int fd, bool may_hash)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	if (err)
		return (struct module_id){ 0 };
	struct module_id id = elf_file_build_id(elf);
	return id.size || !may_hash ? id : content_hash(fd);
}

struct module_id file_id_read(int fd)
{
	return read_id(fd, true);
}

static guint version_hash(gconstpointer version)
{
	return XXH3_64bits(version, sizeof(struct file_version));
}

static gboolean version_equal(gconstpointer a, gconstpointer b)
{
	return memcmp(a, b, sizeof(struct file_version)) == 0;
}

static struct file_version version_of(const struct stat *file)
{
	return (struct file_version){ file->st_dev, file->st_ino, file->st_size, file->st_mtim,
				      file->st_ctim };
}

FileIdCache *file_id_cache_new(void)
{
	FileIdCache *id_cache = g_new0(FileIdCache, 1);
	id_cache->files = g_hash_table_new_full(version_hash, version_equal, g_free, NULL);
	id_cache->elsewhere = mapped_files_new();
	return id_cache;
}

void file_id_cache_free(FileIdCache *id_cache)
{
	g_hash_table_unref(id_cache->files);
	mapped_files_free(id_cache->elsewhere);
	g_free(id_cache);
}

bool file_id_cache_close_idle(FileIdCache *id_cache)
{
	return mapped_files_close_idle(id_cache->elsewhere);
}

static struct known_file *file_id_cache_recall(FileIdCache *id_cache, const struct stat *file)
{
	struct file_version version = version_of(file);
	return g_hash_table_lookup(id_cache->files, &version);
}

static struct module_id file_id_cache_read(FileIdCache *id_cache, int fd, const struct stat *file)
{
	const struct known_file *known = file_id_cache_recall(id_cache, file);
	if (known)
		return known->module;
	if (g_hash_table_size(id_cache->files) >= FILES_MAX)
		g_hash_table_remove_all(id_cache->files);
	struct known_file fresh = { version_of(file), file_id_read(fd) };
	g_hash_table_add(id_cache->files, g_memdup2(&fresh, sizeof(fresh)));
	return fresh.module;
}

/* Text that was moved to a memfd or to hugetlbfs may start with the file's header and build-id. */
static bool is_copy_of_segment(int fd)
{
	struct statfs system;
	if (fstatfs(fd, &system) != 0 ||
	    (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC))
		return false;
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	GElf_Ehdr file;
	GElf_Shdr names;
	return !err && gelf_getehdr(elf, &file) && file.e_shnum &&
	       !elf_section_of_type(elf, SHT_STRTAB, &names);
}

bool file_holds_module(void *context, int fd)
{
	const struct wanted_module *wanted = context;
	bool hashed = wanted->module->kind == MODULE_CONTENT_HASH;
	struct stat file;
	struct module_id id = hashed && wanted->id_cache && fstat(fd, &file) == 0
				      ? file_id_cache_read(wanted->id_cache, fd, &file)
				      : read_id(fd, hashed);
	return build_ids_match(&id, wanted->module) && !is_copy_of_segment(fd);
}

static bool is_same_inode(const struct stat *file, const struct mmap_record *mmap)
{
	return file->st_ino == mmap->inode && file->st_dev == makedev(mmap->major, mmap->minor);
}

bool file_is_mapped(void *context, int fd)
{
	const struct mmap_record *mmap = context;
	if (strcmp(mmap->path, VDSO_PATH) == 0)
		return true;
	struct stat file;
	struct statfs system;
	if (fstat(fd, &file) != 0 || fstatfs(fd, &system) != 0)
		return false;
	/*
	 * A new file often gets the number of one that was just deleted, or of another subvolume's.
	 */
	long generation = 0;
	if (mmap->inode_generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
	    (uint32_t)generation != (uint32_t)mmap->inode_generation)
		return false;
	/*
	 * These tell stat() another device than they tell perf; overlays also use high inode bits.
	 */
	if (system.f_type == OVERLAYFS_SUPER_MAGIC || system.f_type == BTRFS_SUPER_MAGIC)
		return (uint32_t)file.st_ino == (uint32_t)mmap->inode;
	return is_same_inode(&file, mmap);
}

/* Whether a file's time stamp lies after the record: cp overwrites a file and keeps its inode. */
static bool is_after_record(const struct timespec *stamp, const struct mmap_record *mmap)
{
	int64_t age_us = g_get_real_time() - stamp->tv_sec * G_USEC_PER_SEC - stamp->tv_nsec / 1000;
	uint64_t now = host_clock_now();
	return mmap->time && mmap->time < now && age_us >= 0 &&
	       (uint64_t)age_us < (now - mmap->time) / 1000;
}

static bool changed_after_record(int fd, const struct mmap_record *mmap, struct stat *file)
{
	/* Unlike mtime, ctime cannot be set back. But it moves too when a program is deleted. */
	return fstat(fd, file) != 0 ||
	       is_after_record(file->st_nlink ? &file->st_ctim : &file->st_mtim, mmap);
}

static struct module_id file_id_cache_read_mapped(FileIdCache *id_cache, int fd,
						  const struct mmap_record *mmap)
{
	struct stat file;
	if (changed_after_record(fd, mmap, &file))
		return (struct module_id){ 0 };
	struct module_id id = file_id_cache_read(id_cache, fd, &file);
	if (mmap->inode_generation)
		file_id_cache_recall(id_cache, &file)->generation = mmap->inode_generation;
	return changed_after_record(fd, mmap, &file) ? (struct module_id){ 0 } : id;
}

static bool lies_at_its_path(const struct mmap_record *mmap, struct stat *file)
{
	return mmap->path[0] == '/' && lstat(mmap->path, file) == 0 && is_same_inode(file, mmap);
}

static struct module_id file_id_cache_search(FileIdCache *id_cache,
					     const struct binary_lookup *lookup,
					     const struct mmap_record *mmap)
{
	/* The usual case, in one system call. */
	struct stat file;
	bool at_path = lies_at_its_path(mmap, &file);
	const struct known_file *known = at_path && !is_after_record(&file.st_ctim, mmap)
						 ? file_id_cache_recall(id_cache, &file)
						 : NULL;
	if (known && (!mmap->inode_generation || mmap->inode_generation == known->generation))
		return known->module;
	int held = at_path ? -1 : mapped_files_find(id_cache->elsewhere, mmap);
	if (held >= 0)
		return file_id_cache_read_mapped(id_cache, held, mmap);

	struct file_test test = { file_is_mapped, (void *)mmap };
	struct binary binary;
	if (!binary_find(lookup, &test, &binary) &&
	    (at_path || !binary_search_containers(lookup, &test, &binary)))
		return (struct module_id){ 0 };
	g_auto(Fd) fd = binary.fd;
	if (!at_path && !mmap->synthesized)
		mapped_files_add(id_cache->elsewhere, mmap, fd);
	return file_id_cache_read_mapped(id_cache, fd, mmap);
}

struct module_id file_id_cache_find(FileIdCache *id_cache, const struct mmap_record *mmap)
{
	struct binary_lookup lookup = { mmap->pid, mmap->start, mmap->start + mmap->size,
					mmap->path };
	bool native_vdso = binary_lookup_is_native_vdso(&lookup);
	if (native_vdso && id_cache->native_vdso.size)
		return id_cache->native_vdso;
	if (strcmp(mmap->path, VDSO_PATH) != 0)
		return mmap->inode ? file_id_cache_search(id_cache, &lookup, mmap)
				   : (struct module_id){ 0 };

	struct binary binary;
	if (!binary_find(&lookup, &(struct file_test){ file_is_mapped, (void *)mmap }, &binary))
		return (struct module_id){ 0 };
	g_auto(Fd) fd = binary.fd;
	struct module_id id = file_id_read(fd);
	if (native_vdso)
		id_cache->native_vdso = id;
	return id;
}
