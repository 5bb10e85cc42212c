#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "collector/objects/backend.h"
#include "shared/files.h"

/* Names come back from the catalog, and a damaged one must not lead out of the store. */
static struct error *check_name(const char *name)
{
	if (!*name || *name == '/' || strstr(name, ".."))
		return error_new(ERROR_INVALID, "'%s' is not the name of an object", name);
	return NULL;
}

void objects_free(Objects *objects)
{
	if (objects)
		objects->backend->free(objects);
}

char *objects_new_name(const char *folder)
{
	return g_strdup_printf("%s/%013" PRIx64 "-%08x%08x", folder, (uint64_t)g_get_real_time(),
			       g_random_int(), g_random_int());
}

struct error *objects_put(Objects *objects, const char *name, const struct span *parts,
			  size_t count)
{
	TRY(check_name(name));
	return objects->backend->put(objects, name, parts, count);
}

struct error *objects_put_file(Objects *objects, const char *name, int fd)
{
	TRY(check_name(name));
	return objects->backend->put_file(objects, name, fd);
}

struct error *objects_move_file(Objects *objects, const char *name, int fd)
{
	TRY(check_name(name));
	return (objects->backend->move_file ?: objects->backend->put_file)(objects, name, fd);
}

bool objects_are_remote(const Objects *objects)
{
	return objects->backend->check != NULL;
}

struct error *objects_open(Objects *objects, const char *name, int *fd)
{
	TRY(check_name(name));
	return objects->backend->open(objects, name, fd);
}

struct error *objects_open_file(Objects *objects, const char *name, ObjectFile **file)
{
	TRY(check_name(name));
	if (objects->backend->open_file)
		return objects->backend->open_file(objects, name, file);
	int fd = -1;
	TRY(objects->backend->open(objects, name, &fd));
	return object_file_from_fd(fd, file);
}

struct error *objects_delete(Objects *objects, const char *name)
{
	TRY(check_name(name));
	return objects->backend->remove(objects, name);
}

struct error *objects_list(Objects *objects, const char *folder, object_visitor *visit,
			   void *context)
{
	TRY(check_name(folder));
	return objects->backend->list(objects, folder, visit, context);
}

const char *const objects_data_folders[] = { "packs", "segments", "rollups", "symbols", NULL };

struct error *objects_list_data(Objects *objects, object_visitor *visit, void *context)
{
	for (const char *const *folder = objects_data_folders; *folder; folder++)
		TRY(objects_list(objects, *folder, visit, context));
	return NULL;
}

bool objects_evict(Objects *objects, const char *name)
{
	if (objects->backend->evict)
		objects->backend->evict(objects, name);
	return objects->backend->evict != NULL;
}

struct error *objects_check(Objects *objects)
{
	return objects->backend->check ? objects->backend->check(objects) : NULL;
}

bool objects_get_stats(Objects *objects, struct objects_stats *stats)
{
	if (objects->backend->get_stats)
		objects->backend->get_stats(objects, stats);
	return objects->backend->get_stats != NULL;
}

struct local_file {
	ObjectFile base;
	int fd;
};

static struct error *local_read(ObjectFile *file, uint64_t position, void *out, size_t size)
{
	return fd_read_at(((struct local_file *)file)->fd, position, out, size, "its file");
}

static void local_close(ObjectFile *file)
{
	close(((struct local_file *)file)->fd);
	g_free(file);
}

struct error *object_file_from_fd(int fd, ObjectFile **file)
{
	struct stat status;
	if (fstat(fd, &status) < 0) {
		struct error *err = error_errno(errno, "examining an object");
		close(fd);
		return err;
	}
	struct local_file *local = g_new(struct local_file, 1);
	*local = (struct local_file){ { (uint64_t)status.st_size, local_read, local_close }, fd };
	*file = &local->base;
	return NULL;
}

void object_file_close(ObjectFile *file)
{
	if (file)
		file->close(file);
}

uint64_t object_file_size(const ObjectFile *file)
{
	return file->size;
}

struct error *object_file_read(ObjectFile *file, uint64_t position, void *out, size_t size)
{
	if (position > file->size || size > file->size - position)
		return error_new(
			ERROR_INVALID,
			"its file ends early: it lacks %" PRIu64 " bytes at offset %" PRIu64,
			position + size - MAX(position, file->size), MAX(position, file->size));
	return size ? file->read(file, position, out, size) : NULL;
}
