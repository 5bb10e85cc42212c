/* Opens and tracks the target of a recording: a command, processes, a cgroup or the whole host. */
#pragma once

#include "agent/capture/task_filter.h"
#include "agent/events/kernel_support.h"
#include "agent/host/cgroups.h"
#include "agent/host/process_tree.h"

enum target_kind {
	TARGET_COMMAND,
	TARGET_PIDS,
	TARGET_CGROUP,
	TARGET_HOST,
};

struct target_options {
	enum target_kind kind;
	GArray *pids; /* pid_t */
	char *cgroup;
};

typedef struct target {
	enum target_kind kind;
	GArray *pids; /* pid_t: the command, or the named processes that are not known to be gone */
	GArray *pidfds;  /* int: for each named process, or -1 where the kernel has none */
	char *directory; /* the cgroup's */
	int cgroup_fd;
	int inotify_fd;      /* readable when a cgroup is made beside it; or -1 */
	bool kernel_samples; /* whether this user may sample its time in the kernel */
	/* Only for a command and -p, and NULL where they are not available. */
	TaskFilter *filter;
	ProcessTree *tree;
} Target;

/* command_pid is used by TARGET_COMMAND alone. */
struct error *target_open(const struct target_options *options, pid_t command_pid,
			  const Cgroups *cgroups, const struct kernel_support *support,
			  Target **target);
void target_free(Target *target);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Target, target_free)

/* Whether counters follow tasks, and not CPUs. */
static inline bool target_kind_is_tasks(enum target_kind kind)
{
	return kind == TARGET_COMMAND || kind == TARGET_PIDS;
}

/* Starts target->filter, for tasks. Fails with the reason, which leaves the target as it was. */
struct error *target_start_filter(Target *target, const struct kernel_support *support);

/* Appends the processes that are in the target now, without their children, as pid_t. */
void target_list_processes(const Target *target, GArray *pids);

/* Appends the descendants of pids (pid_t) that the filter knows to be the target's. */
void target_add_descendants(const Target *target, GArray *pids);

/* Forgets the named processes that have ended, and says whether none is left. */
bool target_is_gone(Target *target);

/* Reads the waiting inotify events, and says whether the cgroup has been recreated. */
bool target_read_inotify(Target *target);

/* If the cgroup was removed and made again, as a restart of its service does, takes the new one. */
bool target_follow_cgroup(Target *target);
