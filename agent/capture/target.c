#include "agent/capture/target.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "agent/host/pidfd.h"
#include "agent/host/procfs.h"
#include "shared/files.h"
#include "shared/log.h"

static void close_element(void *fd)
{
	fd_close(*(int *)fd);
}

static struct error *add_process(Target *target, pid_t named)
{
	pid_t pid = procfs_process_of(named);
	if (!pid || !procfs_is_running(pid))
		return error_new(ERROR_NOT_FOUND, "no such process: pid %d is not running", named);
	for (unsigned i = 0; i < target->pids->len; i++)
		if (g_array_index(target->pids, pid_t, i) == pid)
			return NULL;
	int pidfd = pidfd_for(pid);
	g_array_append_val(target->pids, pid);
	g_array_append_val(target->pidfds, pidfd);
	return NULL;
}

/* If this fails, as when the parent is gone too, the recorder's polling still finds the cgroup. */
static void watch_parent(const Target *target)
{
	g_autofree char *parent = g_path_get_dirname(target->directory);
	inotify_add_watch(target->inotify_fd, parent, IN_CREATE);
}

static struct error *open_cpu_wide(Target *target, const struct target_options *options,
				   const Cgroups *cgroups, const struct kernel_support *support)
{
	if (!support->whole_host) {
		g_autofree char *advice = permission_advice(PERMIT_WHOLE_HOST);
		return error_new(ERROR_DENIED, "recording %s is not permitted: %s",
				 target->kind == TARGET_HOST ? "the whole host" : "a cgroup",
				 advice);
	}
	if (target->kind == TARGET_HOST) {
		if (procfs_in_pid_namespace())
			log_warning("processes outside this pid namespace show as pid 0, unnamed: "
				    "run the agent in the host's (--pid=host, hostPID: true)");
		return NULL;
	}
	TRY(cgroups_locate(cgroups, options->cgroup, &target->directory));
	target->inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	watch_parent(target);
	target->cgroup_fd = open(target->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return target->cgroup_fd < 0 ? error_errno(errno, "opening %s", target->directory) : NULL;
}

struct error *target_open(const struct target_options *options, pid_t command_pid,
			  const Cgroups *cgroups, const struct kernel_support *support,
			  Target **target)
{
	g_autoptr(Target) opened = g_new0(Target, 1);
	opened->kind = options->kind;
	opened->pids = g_array_new(false, false, sizeof(pid_t));
	opened->pidfds = g_array_new(false, false, sizeof(int));
	g_array_set_clear_func(opened->pidfds, close_element);
	opened->cgroup_fd = opened->inotify_fd = -1;
	opened->kernel_samples = support->kernel_samples;

	if (options->kind != TARGET_COMMAND && !procfs_is_own())
		return error_new(ERROR_FAILED, "/proc is not that of the agent's pid namespace: "
					       "mount one, as `unshare --mount-proc` does");
	if (options->kind == TARGET_COMMAND)
		g_array_append_val(opened->pids, command_pid);
	for (unsigned i = 0; options->kind == TARGET_PIDS && i < options->pids->len; i++)
		TRY(add_process(opened, g_array_index(options->pids, pid_t, i)));
	if (!target_kind_is_tasks(options->kind))
		TRY(open_cpu_wide(opened, options, cgroups, support));
	else if (options->kind == TARGET_PIDS)
		opened->tree = process_tree_new(opened->pids);
	else if (procfs_is_own())
		opened->tree = process_tree_of_command(command_pid);
	*target = g_steal_pointer(&opened);
	return NULL;
}

void target_free(Target *target)
{
	if (!target)
		return;
	g_array_unref(target->pids);
	g_array_unref(target->pidfds);
	task_filter_free(target->filter);
	process_tree_free(target->tree);
	g_free(target->directory);
	fd_close(target->cgroup_fd);
	fd_close(target->inotify_fd);
	g_free(target);
}

struct error *target_start_filter(Target *target, const struct kernel_support *support)
{
	if (!support->whole_host)
		return error_new(ERROR_DENIED, "counters of a whole CPU are not permitted");
	if (!procfs_is_own())
		return error_new(ERROR_FAILED, "/proc is not that of the agent's pid namespace");
	g_autoptr(TaskFilter) filter = NULL;
	TRY(task_filter_load(&filter));
	for (unsigned i = 0; i < target->pids->len; i++) {
		g_auto(Fd) pidfd = pidfd_for(g_array_index(target->pids, pid_t, i));
		if (pidfd < 0 && errno != ESRCH)
			return error_errno(errno, "opening a pidfd");
		if (pidfd >= 0)
			TRY(task_filter_add(filter, pidfd, target->kind == TARGET_COMMAND));
	}
	if (target->kind == TARGET_PIDS)
		TRY(task_filter_mark_threads(filter));
	target->filter = g_steal_pointer(&filter);
	return NULL;
}

static bool passes_filter(void *filter, pid_t pid)
{
	return task_filter_has(filter, pid);
}

void target_add_descendants(const Target *target, GArray *pids)
{
	if (target->filter)
		procfs_add_descendants(pids, passes_filter, target->filter);
}

void target_list_processes(const Target *target, GArray *pids)
{
	if (target->kind == TARGET_HOST)
		procfs_list_processes(pids);
	else if (target->kind == TARGET_CGROUP)
		cgroups_list_processes(target->directory, pids);
	else
		g_array_append_vals(pids, target->pids->data, target->pids->len);
}

bool target_is_gone(Target *target)
{
	for (unsigned i = target->pidfds->len; i-- > 0;) {
		struct pollfd end = { g_array_index(target->pidfds, int, i), POLLIN };
		if (end.fd >= 0 ? poll(&end, 1, 0) > 0
				: !procfs_is_running(g_array_index(target->pids, pid_t, i))) {
			g_array_remove_index(target->pids, i);
			g_array_remove_index(target->pidfds, i);
		}
	}
	return target->kind == TARGET_PIDS && target->pids->len == 0;
}

static bool cgroup_is_new(const Target *target)
{
	struct stat held, named;
	return target->kind == TARGET_CGROUP && fstat(target->cgroup_fd, &held) == 0 &&
	       stat(target->directory, &named) == 0 && held.st_ino != named.st_ino;
}

bool target_read_inotify(Target *target)
{
	char event[sizeof(struct inotify_event) + NAME_MAX + 1];
	while (read(target->inotify_fd, event, sizeof(event)) > 0)
		continue;
	return cgroup_is_new(target);
}

bool target_follow_cgroup(Target *target)
{
	if (!cgroup_is_new(target))
		return false;
	watch_parent(target);
	int fd = open(target->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return false;
	close(target->cgroup_fd);
	target->cgroup_fd = fd;
	return true;
}
