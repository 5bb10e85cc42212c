/* Keeps objects as files in the folders of a local directory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "collector/objects/backend.h"
#include "shared/files.h"
#include "shared/units.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

struct directory_objects {
	struct objects base;
	char *path;
	GMutex creating;     /* no put may use a folder before the folder itself is durable */
	GHashTable *durable; /* paths of folders; one that merely exists may have failed its sync */
};

static char *path_of(Objects *base, const char *name)
{
	return g_build_filename(((struct directory_objects *)base)->path, name, NULL);
}

static void backend_free(Objects *base)
{
	struct directory_objects *objects = (struct directory_objects *)base;
	g_mutex_clear(&objects->creating);
	g_hash_table_unref(objects->durable);
	g_free(objects->path);
	g_free(objects);
}

static struct error *ensure_folder(Objects *base, const char *path)
{
	struct directory_objects *objects = (struct directory_objects *)base;
	g_autofree char *folder = g_path_get_dirname(path);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&objects->creating);
	bool exists = access(folder, F_OK) == 0;
	if (exists && g_hash_table_contains(objects->durable, folder))
		return NULL;
	g_hash_table_remove(objects->durable, folder);
	TRY(exists ? directory_sync(objects->path) : directory_create(folder));
	g_hash_table_add(objects->durable, g_steal_pointer(&folder));
	return NULL;
}

static struct error *backend_put(Objects *base, const char *name, const struct span *parts,
				 size_t count)
{
	g_autofree char *path = path_of(base, name);
	TRY(ensure_folder(base, path));
	return file_write_durably(path, parts, count);
}

static struct error *copy_and_sync(int from, int to, const char *path, bool move)
{
	struct stat status;
	if (fstat(from, &status) < 0)
		return error_errno(errno, "reading the source of %s", path);
	g_autofree uint8_t *buffer = g_malloc(OBJECT_MOVE_STEP);
	for (off_t offset = 0; offset < status.st_size; offset += OBJECT_MOVE_STEP) {
		size_t size = (size_t)MIN(OBJECT_MOVE_STEP, status.st_size - offset);
		TRY(fd_read_at(from, (uint64_t)offset, buffer, size, "a new object"));
		TRY(fd_write_all(to, (struct span){ buffer, size }, path));
		if (move)
			(void)fallocate(from, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
					(off_t)size);
	}
	return fsync(to) < 0 ? error_errno(errno, "syncing %s", path) : NULL;
}

static struct error *put_from_file(Objects *base, const char *name, int fd, bool move)
{
	g_autofree char *path = path_of(base, name);
	TRY(ensure_folder(base, path));
	g_autofree char *temporary = g_strconcat(path, ".XXXXXX" TEMPORARY_SUFFIX, NULL);
	g_auto(Fd) copy = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, 0600);
	if (copy < 0)
		return error_errno(errno, "creating %s", path);

	struct error *err = copy_and_sync(fd, copy, path, move);
	if (!err && rename(temporary, path) < 0)
		err = error_errno(errno, "renaming %s", temporary);
	if (err) {
		unlink(temporary);
		return err;
	}
	g_autofree char *folder = g_path_get_dirname(path);
	return directory_sync(folder);
}

static struct error *backend_put_file(Objects *base, const char *name, int fd)
{
	return put_from_file(base, name, fd, false);
}

static struct error *backend_move_file(Objects *base, const char *name, int fd)
{
	return put_from_file(base, name, fd, true);
}

static struct error *backend_open(Objects *base, const char *name, int *fd)
{
	g_autofree char *path = path_of(base, name);
	*fd = open(path, O_RDONLY | O_CLOEXEC);
	return *fd < 0 ? error_errno(errno, "opening object %s", name) : NULL;
}

static struct error *backend_remove(Objects *base, const char *name)
{
	g_autofree char *path = path_of(base, name);
	if (unlink(path) < 0 && errno != ENOENT)
		return error_errno(errno, "removing object %s", name);
	return NULL;
}

static struct error *backend_list(Objects *base, const char *folder, object_visitor *visit,
				  void *context)
{
	g_autofree char *path = path_of(base, folder);
	g_autoptr(DIR) directory = opendir(path);
	if (!directory)
		return errno == ENOENT ? NULL : error_errno(errno, "listing %s", path);

	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(directory);
		if (!entry)
			return errno ? error_errno(errno, "listing %s", path) : NULL;
		struct stat status;
		if (fstatat(dirfd(directory), entry->d_name, &status, 0) < 0) {
			if (errno == ENOENT)
				continue;
			return error_errno(errno, "examining %s/%s", path, entry->d_name);
		}
		if (!S_ISREG(status.st_mode))
			continue;
		g_autofree char *name = g_build_filename(folder, entry->d_name, NULL);
		TRY(visit(context, name, (uint64_t)status.st_size,
			  status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec));
	}
}

static const struct objects_backend directory_backend = {
	.free = backend_free,
	.put = backend_put,
	.put_file = backend_put_file,
	.move_file = backend_move_file,
	.open = backend_open,
	.remove = backend_remove,
	.list = backend_list,
};

struct error *objects_open_directory(const char *path, Objects **objects)
{
	TRY(directory_create(path));
	struct directory_objects *opened = g_new0(struct directory_objects, 1);
	opened->base.backend = &directory_backend;
	opened->path = g_strdup(path);
	g_mutex_init(&opened->creating);
	opened->durable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	*objects = &opened->base;
	return NULL;
}
