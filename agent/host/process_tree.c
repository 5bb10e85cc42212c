#include "agent/host/process_tree.h"

#include <unistd.h>

#include "agent/host/procfs.h"

struct process_tree {
	GArray *roots;        /* pid_t */
	GHashTable *excluded; /* descendants from before the recording */
};

ProcessTree *process_tree_new(const GArray *pids)
{
	ProcessTree *tree = g_new0(ProcessTree, 1);
	tree->roots = g_array_copy((GArray *)pids);
	tree->excluded = g_hash_table_new(NULL, NULL);

	g_autoptr(GArray) all = g_array_copy(tree->roots);
	procfs_add_descendants(all, NULL, NULL);
	for (unsigned i = pids->len; i < all->len; i++)
		g_hash_table_add(tree->excluded, GINT_TO_POINTER(g_array_index(all, pid_t, i)));
	return tree;
}

ProcessTree *process_tree_of_command(GPid pid)
{
	g_autoptr(GArray) agent = g_array_new(false, false, sizeof(pid_t));
	g_array_append_vals(agent, &(pid_t){ getpid() }, 1);
	ProcessTree *tree = process_tree_new(agent);
	g_hash_table_remove(tree->excluded, GINT_TO_POINTER(pid));
	return tree;
}

void process_tree_free(ProcessTree *tree)
{
	if (!tree)
		return;
	g_array_unref(tree->roots);
	g_hash_table_unref(tree->excluded);
	g_free(tree);
}

static bool is_member(void *tree, pid_t pid)
{
	return !g_hash_table_contains(((ProcessTree *)tree)->excluded, GINT_TO_POINTER(pid));
}

static gboolean is_gone(void *pid, void *value, void *context)
{
	return !procfs_process_of(GPOINTER_TO_INT(pid));
}

/*
 * An ended root's time leaves the sum, and an excluded process's goes to the member that reaped it.
 * Returns whether either has happened.
 */
static bool forget_ended(ProcessTree *tree)
{
	unsigned before = tree->roots->len;
	for (unsigned i = before; i-- > 0;)
		if (!procfs_process_of(g_array_index(tree->roots, pid_t, i)))
			g_array_remove_index(tree->roots, i);
	return g_hash_table_foreach_remove(tree->excluded, is_gone, NULL) ||
	       tree->roots->len != before;
}

uint64_t process_tree_cpu_time(ProcessTree *tree, bool *jumped)
{
	g_autoptr(GArray) pids = g_array_copy(tree->roots);
	procfs_add_descendants(pids, is_member, tree);

	/* Parents come first, so a child that is waited for meanwhile does not count twice. */
	uint64_t sum = 0;
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		struct task_stat stat;
		if (procfs_process_stat(pid, &stat))
			sum += stat.children_ns +
			       (pid == getpid() ? 0 : stat.user_ns + stat.system_ns);
	}
	*jumped = forget_ended(tree);
	return sum;
}
