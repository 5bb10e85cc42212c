#include "shared/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define READ_STEP 16384
#define OPEN_DIRECTORIES_MAX 8

struct error *fd_write_all(int fd, struct span data, const char *name)
{
	size_t done = 0;
	while (done < data.size) {
		ssize_t written = write(fd, data.data + done, data.size - done);
		if (written < 0 && errno == EINTR)
			continue;
		if (written <= 0)
			return error_errno(written < 0 ? errno : EIO, "writing %s", name);
		done += written;
	}
	return NULL;
}

struct error *fd_read_at(int fd, uint64_t offset, void *out, size_t size, const char *name)
{
	size_t done = 0;
	while (done < size) {
		ssize_t got = pread(fd, (uint8_t *)out + done, size - done, (off_t)(offset + done));
		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return error_errno(errno, "reading %s", name);
		if (got == 0)
			return error_new(
				ERROR_INVALID,
				"%s ends early: it lacks %zu bytes at offset %" G_GUINT64_FORMAT,
				name, size - done, offset + done);
		done += got;
	}
	return NULL;
}

struct error *file_create_scratch(const char *directory, int *fd)
{
	g_autofree char *path = g_build_filename(directory, SCRATCH_PREFIX "XXXXXX", NULL);
	g_auto(Fd) file = mkostemp(path, O_CLOEXEC);
	if (file < 0 || unlink(path))
		return error_errno(errno, "creating a temporary file in %s", directory);
	*fd = file;
	file = -1;
	return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
	(void)remove(path);
	return 0;
}

void directory_remove_tree(const char *path)
{
	nftw(path, remove_entry, OPEN_DIRECTORIES_MAX, FTW_DEPTH | FTW_PHYS);
}

void directory_remove_scratch(const char *path)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		g_autofree char *file = g_build_filename(path, name, NULL);
		if (g_str_has_prefix(name, SCRATCH_PREFIX))
			directory_remove_tree(file);
	}
}

static struct error *directory_open(const char *path, int *fd)
{
	*fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return *fd < 0 ? error_errno(errno, "opening directory %s", path) : NULL;
}

struct error *directory_sync(const char *path)
{
	g_auto(Fd) fd = -1;
	TRY(directory_open(path, &fd));
	return fsync(fd) ? error_errno(errno, "syncing directory %s", path) : NULL;
}

static struct error *directory_create_absolute(const char *path)
{
	if (g_file_test(path, G_FILE_TEST_IS_DIR))
		return NULL;
	g_autofree char *parent = g_path_get_dirname(path);
	if (!g_file_test(parent, G_FILE_TEST_EXISTS))
		TRY(directory_create_absolute(parent));
	if (mkdir(path, 0700)) {
		int errnum = errno == EEXIST ? ENOTDIR : errno;
		/* Another process may have been quicker. */
		if (!g_file_test(path, G_FILE_TEST_IS_DIR))
			return error_errno(errnum, "creating directory %s", path);
	}
	return directory_sync(parent);
}

struct error *directory_create(const char *path)
{
	if (!*path)
		return error_new(ERROR_USAGE, "the name of a directory is empty");
	g_autofree char *here = g_path_is_absolute(path) ? NULL : g_get_current_dir();
	g_autofree char *absolute = g_build_filename(here ? here : "/", path, NULL);
	for (size_t end = strlen(absolute); end > 1 && absolute[end - 1] == '/'; end--)
		absolute[end - 1] = '\0';
	return directory_create_absolute(absolute);
}

struct error *directory_lock(const char *path, int *fd)
{
	g_auto(Fd) directory = -1;
	TRY(directory_open(path, &directory));
	if (flock(directory, LOCK_EX | LOCK_NB)) {
		if (errno == EWOULDBLOCK)
			return error_new(ERROR_CONFLICT, "%s is in use by another process", path);
		return error_errno(errno, "locking %s", path);
	}
	*fd = directory;
	directory = -1;
	return NULL;
}

static struct error *write_and_sync(int fd, const struct span *parts, size_t count,
				    const char *name)
{
	for (size_t i = 0; i < count; i++)
		TRY(fd_write_all(fd, parts[i], name));
	return fdatasync(fd) ? error_errno(errno, "syncing %s", name) : NULL;
}

struct error *file_write_durably(const char *path, const struct span *parts, size_t count)
{
	/* A name of its own, so that two writers of one path cannot mix their bytes. */
	g_autofree char *temporary = g_strconcat(path, ".XXXXXX" TEMPORARY_SUFFIX, NULL);
	g_auto(Fd) fd = mkostemps(temporary, sizeof(TEMPORARY_SUFFIX) - 1, O_CLOEXEC);
	if (fd < 0)
		return error_errno(errno, "creating %s", path);

	struct error *err = write_and_sync(fd, parts, count, path);
	if (!err && rename(temporary, path))
		err = error_errno(errno, "renaming %s", temporary);
	if (err) {
		unlink(temporary);
		return err;
	}
	g_autofree char *directory = g_path_get_dirname(path);
	return directory_sync(directory);
}

static struct error *too_large(const char *path, size_t max_size)
{
	return error_new(ERROR_LIMIT, "%s is larger than the limit of %zu bytes", path, max_size);
}

struct error *file_read(const char *path, size_t max_size, GBytes **content)
{
	g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	struct stat status;
	if (fd < 0 || fstat(fd, &status))
		return error_errno(errno, "opening %s", path);
	if ((uint64_t)status.st_size > max_size && S_ISREG(status.st_mode))
		return too_large(path, max_size);

	/* The size is only a hint: pipes and the files of /proc claim none. */
	size_t capacity = status.st_size > 0 ? (size_t)status.st_size + 1 : READ_STEP;
	g_autofree char *data = g_malloc(capacity);
	size_t size = 0;
	for (;;) {
		ssize_t got = read(fd, data + size, capacity - size);
		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return error_errno(errno, "reading %s", path);
		if (got == 0)
			break;
		size += got;
		if (size > max_size)
			return too_large(path, max_size);
		if (size == capacity) {
			capacity *= 2;
			data = g_realloc(data, capacity);
		}
	}
	data[size] = '\0';
	*content = g_bytes_new_take(g_steal_pointer(&data), size);
	return NULL;
}

uint64_t descriptor_limit_raise(void)
{
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	const struct rlimit raised = { limit.rlim_max, limit.rlim_max };
	return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
