#include "collector/store/data_directory.h"

#include <errno.h>
#include <sys/stat.h>

#include "shared/files.h"

#define OBJECTS_FOLDER "objects"
#define CACHE_FOLDER "cache"

static bool has_entries(const char *path)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	return directory && g_dir_read_name(directory);
}

/*
 * An empty directory was made for us, probably under a lax umask. One that holds anything else may
 * be shared on purpose, and keeps its mode; what we put into it is private anyway.
 */
static void make_private_if_empty(const char *path)
{
	struct stat status;
	if (!has_entries(path) && stat(path, &status) == 0 && status.st_uid == geteuid() &&
	    !(status.st_mode & S_ISVTX))
		chmod(path, S_IRWXU);
}

static struct error *take_lock(const char *path, int *lock)
{
	g_autoptr(Error) err = directory_lock(path, lock);
	if (err && err->code == ERROR_CONFLICT)
		return error_new(
			ERROR_CONFLICT,
			"%s is in use by another collector; stop it, or choose another --data",
			path);
	return g_steal_pointer(&err);
}

static bool has_content(const char *path)
{
	struct stat status;
	return stat(path, &status) == 0 ? status.st_size > 0 : errno != ENOENT;
}

static struct error *open_s3(const char *path, enum data_access access, struct s3_options options,
			     Objects **objects)
{
	g_autofree char *cache = g_build_filename(path, CACHE_FOLDER, NULL);
	if (access == DATA_SHARED)
		options.cache_size = 0;
	return objects_open_s3(&options, cache, objects);
}

struct error *data_directory_open(const char *path, enum data_access access,
				  const struct s3_options *s3, DataDirectory **data)
{
	g_autofree char *catalog = g_build_filename(path, CATALOG_FILE, NULL);
	g_autofree char *objects = g_build_filename(path, OBJECTS_FOLDER, NULL);
	/* With a new catalog, every object would count as a leftover and be swept away. */
	if (!has_content(catalog) && has_entries(objects))
		return error_new(ERROR_DAMAGED,
				 "%s is missing or empty; restore it, or remove %s to start afresh",
				 catalog, objects);
	if (access == DATA_CREATE) {
		TRY(directory_create(path));
		make_private_if_empty(path);
	} else if (!has_content(catalog)) {
		return error_new(ERROR_NOT_FOUND,
				 "%s is not a data directory: it has no " CATALOG_FILE, path);
	}

	g_autoptr(DataDirectory) opened = g_new0(DataDirectory, 1);
	opened->lock = -1;
	if (access != DATA_SHARED)
		TRY(take_lock(path, &opened->lock));
	TRY(catalog_open_sqlite(catalog, &opened->catalog));
	TRY(s3 && s3->url ? open_s3(path, access, *s3, &opened->objects)
			  : objects_open_directory(objects, &opened->objects));
	*data = g_steal_pointer(&opened);
	return NULL;
}

void data_directory_free(DataDirectory *data)
{
	if (!data)
		return;
	objects_free(data->objects);
	catalog_free(data->catalog);
	fd_close(data->lock);
	g_free(data);
}

struct error *data_directory_begin_copy(const char *path, Objects **objects)
{
	if (has_entries(path))
		return error_new(ERROR_CONFLICT, "%s is not empty; name a new directory", path);
	TRY(directory_create(path));
	make_private_if_empty(path);
	g_autofree char *folder = g_build_filename(path, OBJECTS_FOLDER, NULL);
	return objects_open_directory(folder, objects);
}
