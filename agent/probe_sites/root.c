#include "agent/probe_sites/root.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/sysmacros.h>

#include "agent/symbols/access.h"
#include "shared/files.h"

enum {
	STEPS_MAX = 128
};

static bool read_id(int directory, const char *path, struct root_id *id)
{
	struct statx status;
	if (statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_MNT_ID,
		  &status) != 0)
		return false;
	*id = (struct root_id){ status.stx_mask & STATX_MNT_ID ? status.stx_mnt_id : 0,
				makedev(status.stx_dev_major, status.stx_dev_minor),
				status.stx_ino };
	return true;
}

bool root_id_of(pid_t pid, struct root_id *id)
{
	g_autofree char *path = pid ? g_strdup_printf("/proc/%d/root", pid) : g_strdup("/");
	return read_id(AT_FDCWD, path, id);
}

int root_open(pid_t pid, struct root_id *id)
{
	g_auto(Fd) root = pid ? access_open_root(pid) : open("/", O_PATH | O_CLOEXEC);
	return root >= 0 && read_id(root, "", id) ? fd_steal(&root) : -1;
}

/*
 * This does what openat2() does with RESOLVE_IN_ROOT, which systemd denies to a service with
 * RestrictSUIDSGID, and which would not show the entries on the way.
 */
typedef struct path_walk {
	GArray *handles; /* int: the root, which is borrowed, and then each step down from it */
	GString *done;   /* the path of the last of those */
	GString *rest;
} PathWalk;

static int walk_position(const PathWalk *walk)
{
	return g_array_index(walk->handles, int, walk->handles->len - 1);
}

/* The kernel is never asked for "..", since a directory may have been moved out of the root. */
static bool walk_up(PathWalk *walk)
{
	if (walk->handles->len == 1)
		return false;
	close(walk_position(walk));
	g_array_set_size(walk->handles, walk->handles->len - 1);
	g_string_truncate(walk->done, strrchr(walk->done->str, '/') - walk->done->str);
	return true;
}

static void walk_to_root(PathWalk *walk)
{
	while (walk_up(walk))
		continue;
}

static void path_walk_clear(PathWalk *walk)
{
	walk_to_root(walk);
	g_array_unref(walk->handles);
	g_string_free(walk->done, true);
	g_string_free(walk->rest, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PathWalk, path_walk_clear)

static bool walk_down(PathWalk *walk, const char *name)
{
	int handle = openat(walk_position(walk), name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (handle < 0)
		return false;
	char target[PATH_MAX];
	ssize_t size = readlinkat(handle, "", target, sizeof(target));
	if (size <= 0) {
		g_array_append_val(walk->handles, handle);
		g_string_append_printf(walk->done, "/%s", name);
		return true;
	}
	close(handle);
	if (*target == '/')
		walk_to_root(walk);
	g_string_prepend_len(walk->rest, target, size);
	return true;
}

/* NULL at the end of the path. The caller frees it. */
static char *walk_take_name(PathWalk *walk)
{
	size_t start = strspn(walk->rest->str, "/"), size = strcspn(walk->rest->str + start, "/");
	char *name = size ? g_strndup(walk->rest->str + start, size) : NULL;
	g_string_erase(walk->rest, 0, (gssize)(start + size));
	return name;
}

int root_resolve(int root, const char *path, entry_visitor *visit, void *context, char **resolved)
{
	g_auto(PathWalk) walk = { g_array_new(false, false, sizeof(int)), g_string_new(NULL),
				  g_string_new(path) };
	g_array_append_val(walk.handles, root);
	for (unsigned step = 0; step < STEPS_MAX; step++) {
		g_autofree char *name = walk_take_name(&walk);
		if (!name) {
			if (resolved)
				*resolved = g_strdup(walk.done->str);
			return fcntl(walk_position(&walk), F_DUPFD_CLOEXEC, 0);
		}
		if (g_str_equal(name, "..")) {
			walk_up(&walk);
		} else if (!g_str_equal(name, ".")) {
			if (visit)
				visit(context, walk_position(&walk), name);
			if (!walk_down(&walk, name))
				break;
		}
	}
	return -1;
}

char *descriptor_path(int fd)
{
	return g_strdup_printf("/proc/self/fd/%d", fd);
}

int root_open_regular(int handle)
{
	g_autofree char *path = descriptor_path(handle);
	return handle < 0 ? -1 : access_open_regular(path);
}
