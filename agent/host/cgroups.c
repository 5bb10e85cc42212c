#include "agent/host/cgroups.h"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/host/host_clock.h"
#include "agent/host/kernel_files.h"
#include "shared/token_bucket.h"

enum {
	TOP_CGROUP_ID = 1,
	PATHS_MAX = 1 << 15,
	/* Directories that may be read in search of an id. Each takes about 20 microseconds. */
	WALKED_AT_ONCE = 1 << 15,
	WALKED_PER_SECOND = 1 << 9,
};

struct cgroups {
	char *mount; /* NULL if there is none */
	char *root;  /* the cgroup that is mounted there; "" for the top */
	bool version_1;
	char *namespace_root; /* its directory, if the mount reaches above it; else NULL */
	GHashTable *paths;    /* by id, which is the directory's inode number */
	struct token_bucket walking;
};

static void cache_all(Cgroups *cgroups);
static char *find_namespace_root(const Cgroups *cgroups);

static bool list_has(const char *list, const char *word)
{
	g_auto(GStrv) words = g_strsplit(list, ",", -1);
	return g_strv_contains((const char *const *)words, word);
}

/* ID PARENT DEVICE ROOT MOUNT OPTIONS... - TYPE SOURCE OPTIONS */
static void consider_mount(Cgroups *cgroups, const char *line)
{
	const char *separator = strstr(line, " - cgroup");
	if (!separator)
		return;
	g_auto(GStrv) head = g_strsplit(line, " ", 6);
	g_auto(GStrv) tail = g_strsplit(separator + strlen(" - "), " ", 3);
	if (g_strv_length(head) < 6 || g_strv_length(tail) < 3)
		return;
	bool version_1 = strcmp(tail[0], "cgroup") == 0;
	if (version_1 ? cgroups->version_1 || !list_has(tail[2], "perf_event") : !!cgroups->mount)
		return;
	g_free(cgroups->mount);
	g_free(cgroups->root);
	cgroups->version_1 = version_1;
	cgroups->mount = g_strcompress(head[4]);
	/* A mount from above the agent's cgroup namespace shows as "/..": take it for the top. */
	bool top = strcmp(head[3], "/") == 0 || g_str_has_prefix(head[3], "/..");
	cgroups->root = g_strcompress(top ? "" : head[3]);
}

Cgroups *cgroups_new(void)
{
	Cgroups *cgroups = g_new0(Cgroups, 1);
	cgroups->paths = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
	g_autofree char *mounts = kernel_file_text("/proc/self/mountinfo");
	char *rest = mounts;
	for (const char *line; (line = strsep(&rest, "\n"));)
		consider_mount(cgroups, line);
	cgroups->namespace_root = find_namespace_root(cgroups);
	/*
	 * No CGROUP record names the existing cgroups, and one may be removed as soon as its
	 * process has ended.
	 */
	cgroups->walking = token_bucket_full(WALKED_AT_ONCE, WALKED_PER_SECOND);
	cache_all(cgroups);
	return cgroups;
}

void cgroups_free(Cgroups *cgroups)
{
	if (!cgroups)
		return;
	g_free(cgroups->mount);
	g_free(cgroups->root);
	g_free(cgroups->namespace_root);
	g_hash_table_unref(cgroups->paths);
	g_free(cgroups);
}

static char *directory_of_path(const Cgroups *cgroups, const char *path)
{
	if (g_str_has_prefix(path, cgroups->root))
		path += strlen(cgroups->root);
	return g_build_filename(cgroups->mount, path, NULL);
}

static bool is_cgroup_directory(const char *path)
{
	struct statfs status;
	return g_file_test(path, G_FILE_TEST_IS_DIR) && statfs(path, &status) == 0 &&
	       (status.f_type == CGROUP2_SUPER_MAGIC || status.f_type == CGROUP_SUPER_MAGIC);
}

struct error *cgroups_locate(const Cgroups *cgroups, const char *name, char **directory)
{
	if (is_cgroup_directory(name)) {
		*directory = g_canonicalize_filename(name, NULL);
		return NULL;
	}
	if (!cgroups->mount)
		return error_new(ERROR_NOT_FOUND,
				 "no cgroup \"%s\": no hierarchy with perf events is mounted",
				 name);
	g_autofree char *inside = directory_of_path(cgroups, name);
	if (!is_cgroup_directory(inside))
		return error_new(
			ERROR_NOT_FOUND,
			"no cgroup \"%s\": give a directory under %s, or its path from there", name,
			cgroups->mount);
	*directory = g_steal_pointer(&inside);
	return NULL;
}

/* The directory itself and all below it. */
static GPtrArray *list_tree(const char *top)
{
	GPtrArray *directories = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(directories, g_strdup(top));
	for (unsigned i = 0; i < directories->len; i++) {
		const char *parent = directories->pdata[i];
		DIR *listing = opendir(parent);
		if (!listing)
			continue;
		for (const struct dirent *entry; (entry = readdir(listing));)
			if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
			    strcmp(entry->d_name, "..") != 0)
				g_ptr_array_add(directories,
						g_build_filename(parent, entry->d_name, NULL));
		closedir(listing);
	}
	return directories;
}

static void list_members(const char *directory, GArray *pids)
{
	g_autofree char *list = kernel_file_text("%s/cgroup.procs", directory);
	char *rest = list;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		pid_t pid = (pid_t)g_ascii_strtoll(line, NULL, 10);
		if (pid > 0)
			g_array_append_val(pids, pid);
	}
}

void cgroups_list_processes(const char *directory, GArray *pids)
{
	g_autoptr(GPtrArray) tree = list_tree(directory);
	for (unsigned i = 0; i < tree->len; i++)
		list_members(tree->pdata[i], pids);
}

char *cgroups_path_of_directory(const Cgroups *cgroups, const char *directory)
{
	if (!cgroups->mount || !g_str_has_prefix(directory, cgroups->mount))
		return NULL;
	g_autofree char *joined =
		g_strconcat(cgroups->root, directory + strlen(cgroups->mount), NULL);
	return g_canonicalize_filename(joined, "/");
}

uint64_t cgroups_root_id(const Cgroups *cgroups)
{
	struct stat status;
	if (!cgroups->mount || stat(cgroups->mount, &status) != 0)
		return 0;
	/* A part of the hierarchy is mounted for a container that has no cgroup namespace. */
	return *cgroups->root ? TOP_CGROUP_ID : status.st_ino;
}

static void cache_directory(Cgroups *cgroups, const char *directory)
{
	struct stat status;
	if (stat(directory, &status) != 0)
		return;
	if (g_hash_table_size(cgroups->paths) >= PATHS_MAX)
		g_hash_table_remove_all(cgroups->paths);
	uint64_t id = status.st_ino;
	char *path = cgroups_path_of_directory(cgroups, directory);
	g_hash_table_replace(cgroups->paths, g_memdup2(&id, sizeof(id)), path);
}

/* From the root of the agent's cgroup namespace, or NULL. Each line is NUMBER:CONTROLLERS:PATH. */
static char *path_in_namespace(const Cgroups *cgroups, const char *process)
{
	g_autofree char *lines =
		cgroups->mount ? kernel_file_text("/proc/%s/cgroup", process) : NULL;
	char *rest = lines;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		g_auto(GStrv) fields = g_strsplit(line, ":", 3);
		if (g_strv_length(fields) == 3 &&
		    (cgroups->version_1 ? list_has(fields[1], "perf_event") : !*fields[1]))
			return g_strdup(fields[2]);
	}
	return NULL;
}

static bool holds_agent(const char *directory)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	list_members(directory, pids);
	pid_t own = getpid();
	for (unsigned i = 0; i < pids->len; i++)
		if (g_array_index(pids, pid_t, i) == own)
			return true;
	return false;
}

/*
 * A container with a cgroup namespace of its own may have the host's hierarchy mounted. The kernel
 * does not say where in it the namespace begins, so the agent looks for itself.
 */
static char *find_namespace_root(const Cgroups *cgroups)
{
	g_autofree char *own = path_in_namespace(cgroups, "self");
	if (!own || !cgroups->root || g_str_has_prefix(own, "/.."))
		return NULL;
	g_autofree char *plain = directory_of_path(cgroups, own);
	if (holds_agent(plain))
		return NULL;

	const char *ending = g_str_equal(own, "/") ? "" : own;
	g_autoptr(GPtrArray) tree = list_tree(cgroups->mount);
	for (unsigned i = 0; i < tree->len; i++) {
		const char *directory = tree->pdata[i];
		if (!g_str_has_suffix(directory, ending) || !holds_agent(directory))
			continue;
		/* The agent may have been moved meanwhile. */
		g_autofree char *again = path_in_namespace(cgroups, "self");
		return g_strcmp0(own, again) == 0
			       ? g_strndup(directory, strlen(directory) - strlen(ending))
			       : NULL;
	}
	return NULL;
}

bool cgroups_start_at_own(const Cgroups *cgroups)
{
	return cgroups->mount && cgroups_root_id(cgroups) != TOP_CGROUP_ID &&
	       holds_agent(cgroups->mount);
}

char *cgroups_directory_of(const Cgroups *cgroups, pid_t pid)
{
	char process[16];
	g_snprintf(process, sizeof(process), "%d", pid);
	g_autofree char *path = path_in_namespace(cgroups, process);
	if (!path)
		return NULL;
	/* A path outside the namespace starts with "/..", and may lead out of the mount. */
	if (!cgroups->namespace_root)
		return g_str_has_prefix(path, "/..") ? NULL : directory_of_path(cgroups, path);
	g_autofree char *directory = g_canonicalize_filename(path + 1, cgroups->namespace_root);
	return g_str_has_prefix(directory, cgroups->mount) ? g_steal_pointer(&directory) : NULL;
}

void cgroups_cache_process(Cgroups *cgroups, pid_t pid)
{
	g_autofree char *directory = cgroups_directory_of(cgroups, pid);
	if (directory)
		cache_directory(cgroups, directory);
}

static void cache_all(Cgroups *cgroups)
{
	token_bucket_refill(&cgroups->walking, host_clock_now());
	if (!cgroups->mount || cgroups->walking.left <= 0)
		return;
	g_autoptr(GPtrArray) tree = list_tree(cgroups->mount);
	for (unsigned i = 0; i < tree->len; i++)
		cache_directory(cgroups, tree->pdata[i]);
	cgroups->walking.left -= tree->len;
}

char *cgroups_path(Cgroups *cgroups, uint64_t id, pid_t pid)
{
	if (!g_hash_table_contains(cgroups->paths, &id))
		cgroups_cache_process(cgroups, pid);
	if (!g_hash_table_contains(cgroups->paths, &id))
		cache_all(cgroups);
	return g_strdup(g_hash_table_lookup(cgroups->paths, &id));
}
