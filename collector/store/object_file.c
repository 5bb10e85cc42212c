/* An open object, and the kind that is a local file. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "collector/store/objects_backend.h"
#include "shared/files.h"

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
