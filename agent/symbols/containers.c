#include "agent/symbols/containers.h"

#include <sys/stat.h>

#include "agent/allowance.h"
#include "agent/capture/procfs.h"
#include "agent/delivery/host_clock.h"

/* Looking at a process takes about 10 us, and trying a root 20, so each takes under 1% of a CPU. */
#define LIST_NS_PER_PROCESS (2 * NS_PER_MS)

enum {
	CONTAINERS_MAX = 1024,
	ROOTS_AT_ONCE = 8192,
	ROOTS_PER_SECOND = 256,
};

/* The host has one set of containers, and offers outlive whoever made them. */
static struct {
	GMutex lock;
	uint32_t pids[CONTAINERS_MAX];
	unsigned count;
	uint64_t expiry;
	struct allowance roots;
} known = { .roots = { ROOTS_AT_ONCE, ROOTS_AT_ONCE, ROOTS_PER_SECOND } };

/* The inode of the process's mount namespace, or 0. */
static guint mount_namespace(const char *process)
{
	g_autofree char *path = g_strdup_printf("/proc/%s/ns/mnt", process);
	struct stat namespace;
	return stat(path, &namespace) == 0 ? namespace.st_ino : 0;
}

static void list_again(uint64_t now)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	procfs_list_processes(pids);
	g_hash_table_add(seen, GUINT_TO_POINTER(mount_namespace("self")));
	known.count = 0;
	for (unsigned i = 0; i < pids->len && known.count < CONTAINERS_MAX; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		g_autofree char *name = g_strdup_printf("%d", pid);
		guint namespace = mount_namespace(name);
		if (namespace && g_hash_table_add(seen, GUINT_TO_POINTER(namespace)))
			known.pids[known.count++] = pid;
	}
	known.expiry = now + pids->len * LIST_NS_PER_PROCESS;
}

GArray *containers_list(bool thorough)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&known.lock);
	GArray *pids = g_array_new(false, false, sizeof(uint32_t));
	uint64_t now = host_clock_now();
	allowance_refill(&known.roots, now);
	if (!thorough && known.roots.left <= 0)
		return pids;
	if (thorough || now >= known.expiry)
		list_again(now);
	known.roots.left -= thorough ? 0 : known.count;
	return g_array_append_vals(pids, known.pids, known.count);
}
