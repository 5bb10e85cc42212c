#include "agent/delivery/spool_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "shared/units.h"

#define VERSION_FILE "version"
#define VERSION_TEXT "perfleet spool 1\n"
#define LOCK_FILE "lock"
#define TEMPORARY_PREFIX "perfleet-"

enum {
	COPY_SIZE = 256 << 10,
	CREATE_TRIES = 8,
	TEMPORARY_NAME_SIZE = 32,
};

/*
 * The lock file serves twice. Locks on its bytes are the claims. Its first eight bytes are a
 * random mark, which every change of the directory replaces.
 */
struct spool_dir {
	char *path;
	int fd, lock_fd;
	GMutex mark_lock;
	uint64_t mark; /* as this agent last wrote or saw it */
	bool changed;  /* it has replaced another agent's mark since the last scan */
};

static char *default_path(void)
{
	if (geteuid() == 0)
		return g_strdup("/var/lib/perfleet/spool");
	const char *state = g_getenv("XDG_STATE_HOME");
	if (state && *state)
		return g_build_filename(state, "perfleet/spool", NULL);
	return g_build_filename(g_get_home_dir(), ".local/state/perfleet/spool", NULL);
}

static uint64_t read_mark(const SpoolDir *dir)
{
	uint64_t mark = 0;
	return pread(dir->lock_fd, &mark, sizeof(mark), 0) == sizeof(mark) ? mark : 0;
}

static void mark_change(SpoolDir *dir)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->mark_lock);
	uint64_t found = read_mark(dir);
	if (found != dir->mark)
		dir->changed = true;
	uint64_t mark = (uint64_t)g_random_int() << 32 | g_random_int();
	dir->mark = pwrite(dir->lock_fd, &mark, sizeof(mark), 0) == sizeof(mark) ? mark : found;
}

bool spool_dir_changed(SpoolDir *dir)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->mark_lock);
	return dir->changed || read_mark(dir) != dir->mark;
}

static struct flock claim_range(const char *key, short type)
{
	off_t position = (off_t)(XXH3_64bits(key, strlen(key)) >> 2);
	return (struct flock){ .l_type = type, .l_start = position, .l_len = 1 };
}

void spool_dir_claim(SpoolDir *dir, const char *key, bool claimed)
{
	/* Without the claim a file may be sent twice, which does no harm. */
	struct flock range = claim_range(key, claimed ? F_RDLCK : F_UNLCK);
	fcntl(dir->lock_fd, F_OFD_SETLK, &range);
}

bool spool_dir_claimed_by_other(const SpoolDir *dir, const char *key)
{
	struct flock range = claim_range(key, F_WRLCK);
	return fcntl(dir->lock_fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

/* The file is locked for as long as it is open, which tells it from a dead writer's. */
static struct error *create_temporary(SpoolDir *dir, char name[TEMPORARY_NAME_SIZE], int *fd)
{
	for (int i = 0; i < CREATE_TRIES; i++) {
		g_snprintf(name, TEMPORARY_NAME_SIZE, TEMPORARY_PREFIX "%08x%08x" TEMPORARY_SUFFIX,
			   g_random_int(), getpid());
		int created = openat(dir->fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (created < 0)
			return error_errno(errno, "creating a file in %s", dir->path);
		/* Another agent's scan may have come between the two calls. */
		struct stat status;
		bool taken = flock(created, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
		if (!taken && fstat(created, &status) == 0 && status.st_nlink > 0) {
			*fd = created;
			return NULL;
		}
		close(created);
	}
	return error_new(ERROR_UNAVAILABLE, "new files in %s keep vanishing", dir->path);
}

static void remove_if_abandoned(SpoolDir *dir, const char *name)
{
	g_auto(Fd) fd = openat(dir->fd, name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
		unlinkat(dir->fd, name, 0);
}

static struct error *write_payload(int fd, const struct payload *content, const char *path)
{
	if (content->data)
		return fd_write_all(fd, (struct span){ content->data, content->size }, path);
	g_autofree uint8_t *buffer = g_malloc(COPY_SIZE);
	for (uint64_t offset = 0; offset < content->size; offset += COPY_SIZE) {
		size_t size = MIN(content->size - offset, COPY_SIZE);
		TRY(payload_read(content, offset, buffer, size));
		TRY(fd_write_all(fd, (struct span){ buffer, size }, path));
	}
	return NULL;
}

struct error *spool_dir_write(SpoolDir *dir, const char *name, const struct payload *content)
{
	g_autofree char *path = g_build_filename(dir->path, name, NULL);
	char temporary[TEMPORARY_NAME_SIZE];
	g_auto(Fd) fd = -1;
	TRY(create_temporary(dir, temporary, &fd));
	struct error *err = write_payload(fd, content, path);
	if (!err && (fdatasync(fd) != 0 || renameat(dir->fd, temporary, dir->fd, name) != 0))
		err = error_errno(errno, "writing %s", path);
	if (err) {
		unlinkat(dir->fd, temporary, 0);
		return err;
	}
	if (fsync(dir->fd) != 0) {
		err = error_errno(errno, "writing %s", path);
		unlinkat(dir->fd, name, 0);
	}
	mark_change(dir);
	return err;
}

struct error *spool_dir_open_file(SpoolDir *dir, const char *name, struct payload *content)
{
	g_auto(Fd) fd = openat(dir->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) != 0)
		return error_errno(errno, "opening %s/%s", dir->path, name);
	if (!S_ISREG(status.st_mode))
		return error_new(ERROR_INVALID, "%s/%s is not a regular file", dir->path, name);
	*content = (struct payload){ .fd = fd_steal(&fd), .size = status.st_size };
	return NULL;
}

struct error *spool_dir_rename(SpoolDir *dir, const char *from, const char *to)
{
	if (renameat(dir->fd, from, dir->fd, to) != 0)
		return error_errno(errno, "renaming %s/%s", dir->path, from);
	mark_change(dir);
	return NULL;
}

struct error *spool_dir_remove(SpoolDir *dir, const char *name)
{
	/* Not synced: a file that a crash brings back is only sent again. */
	if (unlinkat(dir->fd, name, 0) != 0)
		return errno == ENOENT ? NULL
				       : error_errno(errno, "removing %s/%s", dir->path, name);
	mark_change(dir);
	return NULL;
}

struct error *spool_dir_scratch(SpoolDir *dir, bool in_memory, int *fd)
{
	if (in_memory) {
		*fd = memfd_create("symbols", MFD_CLOEXEC);
		return *fd < 0 ? error_errno(errno, "creating a file in memory") : NULL;
	}
	char name[TEMPORARY_NAME_SIZE];
	TRY(create_temporary(dir, name, fd));
	unlinkat(dir->fd, name, 0);
	return NULL;
}

struct error *spool_dir_scan(SpoolDir *dir, spool_file_handler *handler, void *context)
{
	g_mutex_lock(&dir->mark_lock);
	dir->changed = false;
	dir->mark = read_mark(dir);
	g_mutex_unlock(&dir->mark_lock);

	DIR *listing = opendir(dir->path);
	if (!listing)
		return error_errno(errno, "listing %s", dir->path);
	for (const struct dirent *file; (file = readdir(listing));) {
		const char *name = file->d_name;
		struct stat status;
		if (fstatat(dir->fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
		    !S_ISREG(status.st_mode))
			continue;
		if (g_str_has_prefix(name, TEMPORARY_PREFIX) &&
		    g_str_has_suffix(name, TEMPORARY_SUFFIX))
			remove_if_abandoned(dir, name);
		else
			handler(context, name, status.st_size,
				status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec);
	}
	closedir(listing);
	return NULL;
}

/* A directory with other content, such as /tmp, keeps its permissions. */
static void make_private_if_empty(SpoolDir *dir)
{
	g_autoptr(GDir) listing = g_dir_open(dir->path, 0, NULL);
	struct stat status;
	if (listing && !g_dir_read_name(listing) && fstat(dir->fd, &status) == 0 &&
	    status.st_uid == geteuid() && !(status.st_mode & S_ISVTX))
		fchmod(dir->fd, 0700);
}

static struct error *check_version(SpoolDir *dir)
{
	static const struct span expected = { (const uint8_t *)VERSION_TEXT,
					      sizeof(VERSION_TEXT) - 1 };
	struct payload file = { .fd = -1 };
	g_autoptr(Error) absent = spool_dir_open_file(dir, VERSION_FILE, &file);
	g_auto(Fd) fd = file.fd;
	if (absent && absent->errnum == ENOENT) {
		struct payload content = payload_of_span(expected);
		g_autoptr(Error) err = spool_dir_write(dir, VERSION_FILE, &content);
		/* A full disk must not keep an agent from sending what frees it. */
		return err && err->code == ERROR_NO_SPACE ? NULL : g_steal_pointer(&err);
	}
	TRY(g_steal_pointer(&absent));
	uint8_t text[sizeof(VERSION_TEXT)];
	size_t size = MIN(file.size, sizeof(text));
	TRY(fd_read_at(fd, 0, text, size, VERSION_FILE));
	if (span_equal((struct span){ text, size }, expected))
		return NULL;
	return error_new(ERROR_INVALID,
			 "%s/" VERSION_FILE " is not that of a version 1 spool; if a newer agent"
			 " wrote it, send its chunks with that one",
			 dir->path);
}

static struct error *open_files(SpoolDir *dir)
{
	TRY(directory_create(dir->path));
	dir->fd = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir->fd < 0)
		return error_errno(errno, "opening %s", dir->path);
	make_private_if_empty(dir);
	dir->lock_fd = openat(dir->fd, LOCK_FILE,
			      O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	struct stat status;
	if (dir->lock_fd < 0 || fstat(dir->lock_fd, &status) != 0)
		return error_errno(errno, "opening %s/" LOCK_FILE, dir->path);
	bool has_mark_size = status.st_size == 0 || status.st_size == sizeof(dir->mark);
	if (!S_ISREG(status.st_mode) || status.st_nlink != 1 || !has_mark_size)
		return error_new(ERROR_INVALID, "%s/" LOCK_FILE " belongs to something else",
				 dir->path);
	return check_version(dir);
}

struct error *spool_dir_open(const char *path, SpoolDir **dir)
{
	g_autoptr(SpoolDir) opened = g_new0(SpoolDir, 1);
	opened->path = path ? g_strdup(path) : default_path();
	opened->fd = opened->lock_fd = -1;
	g_mutex_init(&opened->mark_lock);
	TRY(error_wrap(open_files(opened), "cannot use the spool (--spool DIR names another)"));
	*dir = g_steal_pointer(&opened);
	return NULL;
}

void spool_dir_free(SpoolDir *dir)
{
	if (!dir)
		return;
	fd_close(dir->lock_fd);
	fd_close(dir->fd);
	g_mutex_clear(&dir->mark_lock);
	g_free(dir->path);
	g_free(dir);
}

const char *spool_dir_path(const SpoolDir *dir)
{
	return dir->path;
}
