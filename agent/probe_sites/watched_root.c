#include "agent/probe_sites/watched_root.h"

#include "agent/probe_sites/bare_name.h"
#include "agent/symbols/binary.h"
#include "shared/files.h"

enum {
	PATHS_MAX = 16,
	RESOLVED_MAX = 256,
};

static bool is_bare(const WatchedRoot *root)
{
	return *root->wanted != '/';
}

WatchedRoot *watched_root_new(pid_t pid, const char *wanted, EntryWatches *watches)
{
	struct root_id id, own;
	int fd = root_open(pid, &id);
	if (fd < 0)
		return NULL;
	g_autofree char *link = descriptor_path(fd);
	WatchedRoot *root = g_new(WatchedRoot, 1);
	*root = (WatchedRoot){
		.id = id,
		.pid = root_id_of(0, &own) && root_ids_equal(&id, &own) ? 0 : pid,
		.fd = fd,
		.location = g_file_read_link(link, NULL) ?: g_strdup("/"),
		.wanted = wanted,
		.paths = g_ptr_array_new_with_free_func(g_free),
		.resolved = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.watches = watches,
	};
	if (!watches)
		return root;
	if (is_bare(root))
		bare_name_search(wanted, fd, root->paths);
	else
		g_ptr_array_add(root->paths, g_strdup(wanted));
	return root;
}

void watched_root_free(WatchedRoot *root)
{
	entry_set_free(root->entries);
	g_hash_table_unref(root->resolved);
	g_ptr_array_unref(root->paths);
	g_free(root->location);
	close(root->fd);
	g_free(root);
}

bool watched_root_add_path(WatchedRoot *root, const char *path)
{
	if (!root->watches || !is_bare(root) || g_hash_table_contains(root->resolved, path) ||
	    g_ptr_array_find_with_equal_func(root->paths, path, g_str_equal, NULL))
		return false;
	if (root->paths->len == PATHS_MAX)
		g_ptr_array_remove_index(root->paths, PATHS_MAX / 2);
	g_ptr_array_add(root->paths, g_strdup(path));
	return true;
}

static void watch_entry(void *entries, int directory, const char *name)
{
	entry_set_add(entries, directory, name);
}

static void scan_path(WatchedRoot *root, const char *path, file_visitor *visit, void *context)
{
	g_autofree char *resolved = NULL;
	g_auto(Fd) handle = root_resolve(root->fd, path, watch_entry, root->entries, &resolved);
	/* What the user has typed may go through a link that only the kernel follows, in /proc. */
	g_auto(Fd) fd = root->pid ? root_open_regular(handle) : access_open_regular(path);
	if (fd < 0)
		return;
	bool through_proc = !root->pid && g_str_has_prefix(path, "/proc/");
	visit(context,
	      &(struct found_file){ fd, resolved && !through_proc ? resolved : path, root->pid });
	if (g_hash_table_size(root->resolved) >= RESOLVED_MAX)
		g_hash_table_remove_all(root->resolved);
	if (resolved && !through_proc)
		g_hash_table_add(root->resolved, g_steal_pointer(&resolved));
}

void watched_root_scan(WatchedRoot *root, file_visitor *visit, void *context)
{
	if (!root->watches)
		return;
	/* The old set goes last, so that the directories in both stay watched. */
	EntrySet *old = root->entries;
	root->entries = entry_set_new(root->watches);
	for (unsigned i = 0; i < root->paths->len; i++)
		scan_path(root, root->paths->pdata[i], visit, context);
	entry_set_free(old);
}

/* An upgrade leaves libz.so.1.2 deleted, beside the libz.so.1.3 to which libz.so.1 now leads. */
static bool is_older_version(const WatchedRoot *root, const char *path)
{
	if (is_bare(root) || !bare_name_matches(strrchr(root->wanted, '/') + 1, path))
		return false;
	g_autofree char *directory = g_path_get_dirname(path);
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, root->resolved);
	for (char *resolved; g_hash_table_iter_next(&iterator, (void **)&resolved, NULL);) {
		g_autofree char *other = g_path_get_dirname(resolved);
		if (g_str_equal(directory, other))
			return true;
	}
	return false;
}

/* Stands in for following the links /bin and /lib, where no path may be looked up. */
static bool is_below_usr(const WatchedRoot *root, const char *path)
{
	return !root->watches && g_str_has_prefix(path, "/usr/") &&
	       g_str_equal(root->wanted, path + strlen("/usr"));
}

static bool is_wanted(const WatchedRoot *root, const char *path, bool deleted)
{
	return g_hash_table_contains(root->resolved, path) || is_below_usr(root, path) ||
	       (is_bare(root) ? bare_name_matches(root->wanted, path)
			      : g_str_equal(root->wanted, path)) ||
	       (deleted && is_older_version(root, path));
}

char *watched_root_match(const WatchedRoot *root, const char *mapped_path)
{
	g_autofree char *path =
		binary_lookup_plain_path(&(struct binary_lookup){ .path = mapped_path });
	bool deleted = !g_str_equal(path, mapped_path);
	size_t prefix = strlen(root->location);
	const char *inner = g_str_has_prefix(path, root->location) && path[prefix] == '/'
				    ? path + prefix
				    : path;
	return is_wanted(root, inner, deleted) || (inner != path && is_wanted(root, path, deleted))
		       ? g_strdup(inner)
		       : NULL;
}
