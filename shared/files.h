/* Reads and writes files. What it creates survives a crash, and is private to its owner. */
#pragma once

#include <unistd.h>

#include "shared/bytes.h"
#include "shared/error.h"

/* g_auto(Fd) fd = open(...); closes it when the scope ends. */
typedef int Fd;
static inline void fd_close(int fd)
{
	if (fd >= 0)
		close(fd);
}
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(Fd, fd_close, -1)

/* Returns *fd and leaves -1 there, so that the caller owns the descriptor. */
static inline int fd_steal(int *fd)
{
	int stolen = *fd;
	*fd = -1;
	return stolen;
}

/* Half-written files have this ending. Whoever owns the directory removes them at start. */
#define TEMPORARY_SUFFIX ".tmp"

/* Both go on after short transfers and EINTR; name is for the error. Ending early is an error. */
struct error *fd_write_all(int fd, struct span data, const char *name);
struct error *fd_read_at(int fd, uint64_t offset, void *out, size_t size, const char *name);

/*
 * A file that goes when *fd closes. O_TMPFILE would fail on NFS, and on a container's own file
 * system with older kernels. A crash may leave an empty file, for directory_remove_scratch().
 */
struct error *file_create_scratch(const char *directory, int *fd);

/* Removes the files and directories in path whose names start with SCRATCH_PREFIX. */
#define SCRATCH_PREFIX "perfleet-scratch-"
void directory_remove_scratch(const char *path);

/* Removes path and all below it, as far as it can. It follows no symbolic link. */
void directory_remove_tree(const char *path);

/* Creates path and its parents, durably, with mode 0700. */
struct error *directory_create(const char *path);
struct error *directory_sync(const char *path);

/* Takes an exclusive lock that lasts until *fd closes; ERROR_CONFLICT if another holds it. */
struct error *directory_lock(const char *path, int *fd);

/* After success path holds all parts, durably; after a crash or failure, all or none of them. */
struct error *file_write_durably(const char *path, const struct span *parts, size_t count);

/*
 * Reads a whole file, those of /proc too. More than max_size bytes is an ERROR_LIMIT. A NUL follows
 * the content, outside its size, so that text can be used in place.
 */
struct error *file_read(const char *path, size_t max_size, GBytes **content);

/* Raises the soft limit on open files to the hard one, and returns the limit now in force. */
uint64_t descriptor_limit_raise(void);
