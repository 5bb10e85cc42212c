#include "collector/store/data_directory.h"

#include <errno.h>
#include <sys/stat.h>

#include "collector/store/catalog_pairing.h"
#include "shared/files.h"
#include "shared/log.h"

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

struct error *data_directory_open_s3(const char *path, enum data_access access,
				     struct s3_options options, Objects **objects)
{
	g_autofree char *cache = g_build_filename(path, CACHE_FOLDER, NULL);
	if (access == DATA_READ)
		options.cache_size = 0;
	return objects_open_s3(&options, cache, objects);
}

static struct error *check_own_catalog(const char *path, enum data_access access,
				       const char *catalog, const char *objects)
{
	if (has_content(catalog))
		return NULL;
	/* With a new catalog, every object would count as an orphan and be swept away. */
	if (has_entries(objects))
		return error_new(ERROR_DAMAGED,
				 "%s is missing or empty; restore it, give the --catalog that was"
				 " used, or remove %s to start afresh",
				 catalog, objects);
	if (access == DATA_CREATE)
		return NULL;
	return error_new(ERROR_NOT_FOUND, "%s is not a data directory: it has no " CATALOG_FILE,
			 path);
}

static struct error *open_catalog(const char *path, const char *url, enum data_access access,
				  Catalog **catalog)
{
	/* A back-up or a check leaves the schema as the release that wrote it needs it. */
	bool migrate = access == DATA_CREATE || access == DATA_MIGRATE_SCHEMA;

	if (url)
		return catalog_open_postgres(url, migrate, catalog);
	return migrate ? catalog_open_sqlite(path, catalog)
		       : catalog_open_sqlite_unmigrated(path, catalog);
}

/* A serving collector pairs and takes its lease in store_open(), which can wait out an outage. */
static struct error *begin_reading_remote(DataDirectory *data)
{
	TRY(pairing_check(data->catalog, data->objects, false));
	if (!catalog_is_shared(data->catalog))
		return NULL;
	TRY(lease_take(data->catalog, NULL, &data->lease));
	lease_begin_reading(data->lease);
	return NULL;
}

struct error *data_directory_open(const char *path, enum data_access access,
				  const struct remote_options *remote, DataDirectory **data)
{
	static const struct remote_options none;
	g_autofree char *catalog = g_build_filename(path, CATALOG_FILE, NULL);
	g_autofree char *objects = g_build_filename(path, OBJECTS_FOLDER, NULL);
	remote = remote ?: &none;
	if (!remote->catalog_url)
		TRY(check_own_catalog(path, access, catalog, objects));
	else if (access != DATA_CREATE)
		access = DATA_READ;
	else if (has_content(catalog))
		log_warning("%s is not used with --catalog; --migrate copies its data there",
			    catalog);
	if (access == DATA_CREATE) {
		TRY(directory_create(path));
		make_private_if_empty(path);
	}

	g_autoptr(DataDirectory) opened = g_new0(DataDirectory, 1);
	opened->lock = -1;
	if (access != DATA_READ)
		TRY(take_lock(path, &opened->lock));
	if (access == DATA_CREATE)
		directory_remove_scratch(path);
	TRY(open_catalog(catalog, remote->catalog_url, access, &opened->catalog));
	if (!remote_is_used(remote))
		TRY(pairing_check_none(opened->catalog));
	TRY(remote->s3.url ? data_directory_open_s3(path, access, remote->s3, &opened->objects)
			   : objects_open_directory(objects, &opened->objects));
	if (remote_is_used(remote) && access != DATA_CREATE)
		TRY(begin_reading_remote(opened));
	*data = g_steal_pointer(&opened);
	return NULL;
}

void data_directory_free(DataDirectory *data)
{
	if (!data)
		return;
	lease_free(data->lease);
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
