#include "agent/symbols/identity.h"

#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "agent/delivery/host_clock.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/mapped_files.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"

enum {
	HASHED_BYTES_MAX = 512 << 20,
	HASH_BLOCK = 128 << 10,
	FILES_MAX = 8192,
};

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

struct identities {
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

static struct module_id identity_read(int fd, bool may_hash)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	if (err)
		return (struct module_id){ 0 };
	struct module_id id = elf_file_build_id(elf);
	return id.size || !may_hash ? id : content_hash(fd);
}

struct module_id identity_of_file(int fd)
{
	return identity_read(fd, true);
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

Identities *identities_new(void)
{
	Identities *identities = g_new0(Identities, 1);
	identities->files = g_hash_table_new_full(version_hash, version_equal, g_free, NULL);
	identities->elsewhere = mapped_files_new();
	return identities;
}

void identities_free(Identities *identities)
{
	g_hash_table_unref(identities->files);
	mapped_files_free(identities->elsewhere);
	g_free(identities);
}

bool identities_sweep(Identities *identities)
{
	return mapped_files_sweep(identities->elsewhere);
}

static struct known_file *identities_recall(Identities *identities, const struct stat *file)
{
	struct file_version version = version_of(file);
	return g_hash_table_lookup(identities->files, &version);
}

static struct module_id identities_read(Identities *identities, int fd, const struct stat *file)
{
	const struct known_file *known = identities_recall(identities, file);
	if (known)
		return known->module;
	if (g_hash_table_size(identities->files) >= FILES_MAX)
		g_hash_table_remove_all(identities->files);
	struct known_file fresh = { version_of(file), identity_of_file(fd) };
	g_hash_table_add(identities->files, g_memdup2(&fresh, sizeof(fresh)));
	return fresh.module;
}

bool file_holds_module(void *context, int fd)
{
	const struct wanted_module *wanted = context;
	bool hashed = wanted->module->kind == MODULE_CONTENT_HASH;
	struct stat file;
	struct module_id id = hashed && wanted->identities && fstat(fd, &file) == 0
				      ? identities_read(wanted->identities, fd, &file)
				      : identity_read(fd, hashed);
	return build_ids_match(&id, wanted->module);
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
	/* A new file often gets the number of one that was just deleted, or of another subvolume's.
	 */
	long generation = 0;
	if (mmap->inode_generation && ioctl(fd, FS_IOC_GETVERSION, &generation) == 0 &&
	    (uint32_t)generation != (uint32_t)mmap->inode_generation)
		return false;
	/* These tell stat() another device than they tell perf; overlays also use high inode bits.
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

static struct module_id identities_read_mapped(Identities *identities, int fd,
					       const struct mmap_record *mmap)
{
	struct stat file;
	if (changed_after_record(fd, mmap, &file))
		return (struct module_id){ 0 };
	struct module_id id = identities_read(identities, fd, &file);
	if (mmap->inode_generation)
		identities_recall(identities, &file)->generation = mmap->inode_generation;
	return changed_after_record(fd, mmap, &file) ? (struct module_id){ 0 } : id;
}

static bool lies_at_its_path(const struct mmap_record *mmap, struct stat *file)
{
	return mmap->path[0] == '/' && lstat(mmap->path, file) == 0 && is_same_inode(file, mmap);
}

static struct module_id identities_search(Identities *identities, const struct sighting *sighting,
					  const struct mmap_record *mmap)
{
	/* The usual case, in one system call. */
	struct stat file;
	bool at_path = lies_at_its_path(mmap, &file);
	const struct known_file *known = at_path && !is_after_record(&file.st_ctim, mmap)
						 ? identities_recall(identities, &file)
						 : NULL;
	if (known && (!mmap->inode_generation || mmap->inode_generation == known->generation))
		return known->module;
	int held = at_path ? -1 : mapped_files_find(identities->elsewhere, mmap);
	if (held >= 0)
		return identities_read_mapped(identities, held, mmap);

	struct file_test test = { file_is_mapped, (void *)mmap };
	struct binary binary;
	if (!binary_find(sighting, &test, &binary) &&
	    (at_path || !binary_search_containers(sighting, &test, &binary)))
		return (struct module_id){ 0 };
	g_auto(Fd) fd = binary.fd;
	if (!at_path && !mmap->described)
		mapped_files_add(identities->elsewhere, mmap, fd);
	return identities_read_mapped(identities, fd, mmap);
}

struct module_id identities_find(Identities *identities, const struct mmap_record *mmap)
{
	struct sighting sighting = { mmap->pid, mmap->start, mmap->start + mmap->size, mmap->path };
	bool native_vdso = sighting_is_native_vdso(&sighting);
	if (native_vdso && identities->native_vdso.size)
		return identities->native_vdso;
	if (strcmp(mmap->path, VDSO_PATH) != 0)
		return mmap->inode ? identities_search(identities, &sighting, mmap)
				   : (struct module_id){ 0 };

	struct binary binary;
	if (!binary_find(&sighting, &(struct file_test){ file_is_mapped, (void *)mmap }, &binary))
		return (struct module_id){ 0 };
	g_auto(Fd) fd = binary.fd;
	struct module_id id = identity_of_file(fd);
	if (native_vdso)
		identities->native_vdso = id;
	return id;
}
