#include <inttypes.h>

#include "collector/store/objects_backend.h"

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

bool objects_forget_copy(Objects *objects, const char *name)
{
	if (objects->backend->forget_copy)
		objects->backend->forget_copy(objects, name);
	return objects->backend->forget_copy != NULL;
}

struct error *objects_check(Objects *objects)
{
	return objects->backend->check ? objects->backend->check(objects) : NULL;
}

bool objects_count(Objects *objects, struct objects_counts *counts)
{
	if (objects->backend->count)
		objects->backend->count(objects, counts);
	return objects->backend->count != NULL;
}
