#include "agent/symbols/access.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "shared/files.h"

enum {
	STATUS_MAX = 1 << 20,
	LINKS_MAX = 8,
	PROC_PATH_SIZE = 64,
};

const struct credentials credentials_anybody = { .known = true, .uid = (uid_t)-1 };

/* The index-th number after label in a status file; false if its line has fewer. */
static bool status_number(const char *status, const char *label, unsigned index, unsigned base,
			  uint64_t *value)
{
	const char *at = strstr(status, label);
	if (!at)
		return false;
	at += strlen(label);
	for (unsigned i = 0; i <= index; i++) {
		at += strspn(at, " \t");
		if (!g_ascii_isxdigit(*at))
			return false;
		char *end;
		*value = g_ascii_strtoull(at, &end, base);
		at = end;
	}
	return true;
}

static bool shares_user_namespace(uint32_t pid)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/ns/user", pid);
	struct stat ours, theirs;
	if (stat("/proc/self/ns/user", &ours) != 0)
		return true; /* the kernel has only one */
	return stat(path, &theirs) == 0 && theirs.st_ino == ours.st_ino;
}

struct credentials credentials_of_process(uint32_t pid)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/status", pid);
	g_autoptr(GBytes) bytes = NULL;
	g_autoptr(Error) err = file_read(path, STATUS_MAX, &bytes);
	if (err || !g_bytes_get_size(bytes))
		return (struct credentials){ 0 };
	g_autofree char *status = g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));

	/* The fourth of each kind of id is the one that files are checked against. */
	uint64_t uid, gid, capabilities;
	if (!status_number(status, "\nUid:", 3, 10, &uid) ||
	    !status_number(status, "\nGid:", 3, 10, &gid) ||
	    !status_number(status, "\nCapEff:", 0, 16, &capabilities))
		return (struct credentials){ 0 };
	struct credentials credentials = {
		.known = true, .uid = uid, .groups = { gid }, .group_count = 1
	};
	while (credentials.group_count < CREDENTIALS_GROUPS_MAX &&
	       status_number(status, "\nGroups:", credentials.group_count - 1, 10, &gid))
		credentials.groups[credentials.group_count++] = gid;
	credentials.privileged =
		capabilities & (1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH) &&
		shares_user_namespace(pid);
	return credentials;
}

/* right is S_IROTH or S_IXOTH. */
static bool credentials_may(const struct credentials *credentials, const struct stat *file,
			    mode_t right)
{
	if (credentials->privileged)
		return true;
	if (file->st_uid == credentials->uid)
		return file->st_mode & right << 6;
	for (unsigned i = 0; i < credentials->group_count; i++)
		if (file->st_gid == credentials->groups[i])
			return file->st_mode & right << 3;
	return file->st_mode & right;
}

static bool everybody_may(const struct stat *file, mode_t right)
{
	return file->st_mode & right && file->st_mode & right << 3;
}

/*
 * Opening a FIFO waits and opening a device acts, so a file is only a handle until it is checked.
 */
static int handle_open(int directory, const char *path, int flags, struct stat *file)
{
	g_auto(Fd) handle = openat(directory, path, O_PATH | O_CLOEXEC | flags);
	return handle >= 0 && fstat(handle, file) == 0 ? fd_steal(&handle) : -1;
}

static int handle_read(int handle, const struct stat *file)
{
	if (!S_ISREG(file->st_mode))
		return -1;
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	/* Without O_NONBLOCK, the holder of a lease could make this wait. */
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

int access_open_root(uint32_t pid)
{
	char path[PROC_PATH_SIZE];
	snprintf(path, sizeof(path), "/proc/%u/root", pid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int access_open_regular(const char *path)
{
	struct stat file;
	g_auto(Fd) handle = handle_open(AT_FDCWD, path, 0, &file);
	return handle < 0 ? -1 : handle_read(handle, &file);
}

int access_open_mapped(const struct credentials *credentials, const char *link)
{
	struct stat file;
	g_auto(Fd) handle = credentials->known ? handle_open(AT_FDCWD, link, 0, &file) : -1;
	/* A process can run a file that it may not read. */
	if (handle < 0 || !credentials_may(credentials, &file, S_IROTH))
		return -1;
	return handle_read(handle, &file);
}

/* What the directories on the path to a file have shown so far. */
struct walk {
	const struct credentials *credentials;
	int root;
	unsigned links;
	bool hidden;         /* some user may not enter one of them */
	bool shared;         /* the last directory takes everybody's files, as /tmp does */
	GArray *directories; /* struct stat */
};

static bool walk_enter(struct walk *walk, const struct stat *directory)
{
	if (!S_ISDIR(directory->st_mode))
		return false;
	walk->hidden |= !everybody_may(directory, S_IXOTH);
	walk->shared = directory->st_mode & S_IWOTH;
	g_array_append_val(walk->directories, *directory);
	return !walk->credentials->known || credentials_may(walk->credentials, directory, S_IXOTH);
}

/* Whether all who can rename the entries of directory can read file too. */
static bool directory_guards(const struct stat *directory, const struct stat *file)
{
	if (directory->st_uid != 0 && directory->st_uid != file->st_uid)
		return false;
	if (directory->st_mode & S_ISVTX)
		return true;
	if (directory->st_mode & S_IWOTH)
		return false;
	return !(directory->st_mode & S_IWGRP) ||
	       (directory->st_gid == file->st_gid && file->st_mode & S_IRGRP);
}

static bool runs_without_reading(const struct stat *file)
{
	mode_t execute_bits = file->st_mode & (S_IXGRP | S_IXOTH);
	return (file->st_mode & execute_bits << 2) != execute_bits << 2;
}

/*
 * The rights of a process do not suffice here. It may have ended, or gained rights by an exec
 * since it named the path. But the kernel reports paths without symbolic links, so a private file
 * that no stranger could have moved there is the one that the process opened itself.
 */
static bool walk_permits(const struct walk *walk, const struct stat *file)
{
	if (walk->credentials->known && !credentials_may(walk->credentials, file, S_IROTH))
		return false;
	if (everybody_may(file, S_IROTH))
		return !walk->hidden || !walk->links;
	if (walk->links || runs_without_reading(file) || (walk->shared && file->st_nlink > 1))
		return false;
	for (guint i = 0; i < walk->directories->len; i++)
		if (!directory_guards(&g_array_index(walk->directories, struct stat, i), file))
			return false;
	return true;
}

/* An access list may deny what the mode grants. */
static bool access_list_may_deny(const struct credentials *credentials, int fd,
				 const struct stat *file)
{
	if (credentials->privileged || (credentials->known && credentials->uid == file->st_uid))
		return false;
	return fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0;
}

/* The path that results from following link, which is parts[index]. */
static char *path_through_link(int link, char **parts, unsigned index)
{
	char target[PATH_MAX];
	ssize_t size = readlinkat(link, "", target, sizeof(target) - 1);
	if (size <= 0)
		return NULL;
	target[size] = '\0';
	g_autoptr(GString) path = g_string_new(NULL);
	for (unsigned i = 0; target[0] != '/' && i < index; i++)
		g_string_append_printf(path, "/%s", parts[i]);
	g_string_append_printf(path, "/%s", target);
	for (unsigned i = index + 1; parts[i]; i++)
		g_string_append_printf(path, "/%s", parts[i]);
	return g_string_free(g_steal_pointer(&path), FALSE);
}

/* Stops at a symbolic link, and sets *next to where it leads. */
static int walk_path(struct walk *walk, const char *path, char **next)
{
	/* Without "..", no path leaves the root. */
	g_autofree char *canonical = g_canonicalize_filename(path, "/");
	g_auto(GStrv) parts = g_strsplit(canonical + strspn(canonical, "/"), "/", -1);
	struct stat file;
	g_auto(Fd) at = handle_open(walk->root, ".", 0, &file);
	for (unsigned i = 0; at >= 0 && parts[i]; i++) {
		if (!walk_enter(walk, &file))
			return -1;
		g_auto(Fd) directory = at;
		at = handle_open(directory, parts[i], O_NOFOLLOW, &file);
		if (at >= 0 && S_ISLNK(file.st_mode)) {
			*next = path_through_link(at, parts, i);
			return -1;
		}
	}
	g_auto(Fd) fd = at >= 0 && walk_permits(walk, &file) ? handle_read(at, &file) : -1;
	return fd < 0 || access_list_may_deny(walk->credentials, fd, &file) ? -1 : fd_steal(&fd);
}

int access_open_path(const struct credentials *credentials, int root, const char *path)
{
	g_autoptr(GArray) directories = g_array_new(FALSE, FALSE, sizeof(struct stat));
	struct walk walk = { .credentials = credentials, .root = root, .directories = directories };
	g_autofree char *next = root < 0 ? NULL : g_strdup(path);
	int fd = -1;
	for (; next && walk.links <= LINKS_MAX; walk.links++) {
		g_autofree char *current = g_steal_pointer(&next);
		fd = walk_path(&walk, current, &next);
	}
	return fd;
}

int access_open_own(const struct credentials *credentials, int directory, const char *name)
{
	struct stat file;
	g_auto(Fd) handle =
		credentials->known ? handle_open(directory, name, O_NOFOLLOW, &file) : -1;
	if (handle < 0 || (file.st_uid != credentials->uid && file.st_uid != 0) ||
	    file.st_nlink > 1 || !credentials_may(credentials, &file, S_IROTH))
		return -1;
	g_auto(Fd) fd = handle_read(handle, &file);
	return fd < 0 || access_list_may_deny(credentials, fd, &file) ? -1 : fd_steal(&fd);
}
