#include "agent/probes/attacher.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "agent/bpf/probe_abi.h"
#include "agent/events/pmu.h"
#include "agent/host/kernel_files.h"
#include "agent/host/pidfd.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	/* The uprobe PMU's config. */
	CONFIG_RETURN = 1,
	CONFIG_SEMAPHORE_SHIFT = 32,

	/* While the kernel closes an attachment, for some 10 ms, it opens none. */
	QUIET_MS = 250,
	ENDED_KEPT_MAX = 256,
	CLOSED_AT_ONCE = 16,
	UNPROBED_NS = 500000, /* about what it takes to start a program */
};

static const unsigned char forks_object[] __attribute__((aligned(8))) = {
#include "agent/bpf/forks.bpf.inc"
};

/* A link keeps its event open. */
struct links {
	int entry_fd, return_fd;
};

struct breakpoint {
	struct breakpoint_request request;
	GHashTable *links;                 /* by pid: struct links */
	bool slows_others, is_files_first; /* only with BREAKPOINTS_AUTO */
	bool is_shared;
};

struct attacher {
	const Target *target;
	enum breakpoints mode;
	uint32_t pmu_type;
	struct bpf_object *forks;
	struct bpf_link *fork_link;
	struct ring_buffer *children;
	int exits_fd; /* an epoll of the processes' pidfds */
	int stop_fd;
	GThread *thread;

	GMutex lock;
	GPtrArray *breakpoints;
	GHashTable *processes; /* by pid: its pidfd */
	bool has_children;     /* or is about to; only with BREAKPOINTS_AUTO */
	uint64_t late_children;
	GArray *ended; /* pid_t, whose links are still open */
};

static void close_links(void *data, void *unused)
{
	struct links *links = data;
	fd_close(links->return_fd);
	fd_close(links->entry_fd);
	g_free(links);
}

/* Most of closing is a wait for the other CPUs, which many can share. */
static void close_together(GList *links)
{
	unsigned threads = MIN(g_list_length(links), CLOSED_AT_ONCE);
	GThreadPool *pool =
		threads > 1 ? g_thread_pool_new(close_links, NULL, (int)threads, true, NULL) : NULL;
	for (GList *each = links; each; each = each->next)
		if (pool)
			g_thread_pool_push(pool, each->data, NULL);
		else
			close_links(each->data, NULL);
	if (pool)
		g_thread_pool_free(pool, false, true);
	g_list_free(links);
}

static void close_pidfd(void *fd)
{
	fd_close(GPOINTER_TO_INT(fd));
}

/* Negative with errno set. */
static int open_link(const Attacher *attacher, const struct breakpoint_request *request, pid_t pid,
		     bool at_return)
{
	const struct probe_site *site = request->site;
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = attacher->pmu_type,
		.config = site->semaphore_offset << CONFIG_SEMAPHORE_SHIFT |
			  (at_return ? CONFIG_RETURN : 0),
		.uprobe_path = (uintptr_t)site->path,
		.probe_offset = site->offset,
		.disabled = true, /* its program runs all the same, and on every CPU */
	};
	g_auto(Fd) event = pid <= PROBE_EVERY_PROCESS
				   ? sys_perf_event_open(&attr, -1, sched_getcpu(), -1, 0)
				   : sys_perf_event_open(&attr, pid, -1, -1, 0);
	struct bpf_link_create_opts options;
	memset(&options, 0, sizeof(options));
	options.sz = sizeof(options);
	options.perf_event.bpf_cookie = (uint64_t)request->key << 32 | (uint32_t)pid;
	int program = at_return ? request->return_fd : request->entry_fd;
	return event < 0 ? -1 : bpf_link_create(program, event, BPF_PERF_EVENT, &options);
}

static struct error *refusal(int errnum, const struct probe_site *site)
{
	enum {
		NOT_SUPPORTED = 524 /* the kernel's ENOTSUPP */
	};
	if (errnum == EACCES || errnum == EPERM)
		return error_new(ERROR_DENIED, "probes need root, or CAP_SYS_ADMIN");
	if (errnum == NOT_SUPPORTED || errnum == EOPNOTSUPP)
		return error_new(ERROR_FAILED,
				 "the kernel cannot probe the instruction at 0x%" PRIx64 " in %s",
				 site->offset, site->shown_path);
	return error_errno(errnum, "attaching to 0x%" PRIx64 " in %s", site->offset,
			   site->shown_path);
}

static unsigned count_attachments(const Attacher *attacher)
{
	unsigned count = 0;
	for (unsigned i = 0; i < attacher->breakpoints->len; i++)
		count += g_hash_table_size(((Breakpoint *)attacher->breakpoints->pdata[i])->links);
	return count;
}

/* The entry comes first, so that no return is seen without it. */
static struct error *attach(Attacher *attacher, Breakpoint *breakpoint, pid_t pid)
{
	const struct breakpoint_request *request = &breakpoint->request;
	if (pid > PROBE_EVERY_PROCESS && count_attachments(attacher) >= ATTACHMENTS_MAX)
		return error_new(ERROR_LIMIT,
				 "the probes' sites times the target's processes are more than %d: "
				 "use --breakpoints shared",
				 ATTACHMENTS_MAX);
	g_auto(Fd) entry = open_link(attacher, request, pid, false);
	bool returns = request->return_fd >= 0;
	int exit = entry >= 0 && returns ? open_link(attacher, request, pid, true) : -1;
	if (entry < 0 || (returns && exit < 0))
		return errno == ESRCH ? NULL : refusal(errno, request->site);
	struct links links = { fd_steal(&entry), exit };
	g_hash_table_insert(breakpoint->links, GINT_TO_POINTER(pid),
			    g_memdup2(&links, sizeof(links)));
	return NULL;
}

static void tell_of_sharing(const Breakpoint *breakpoint)
{
	if (breakpoint->slows_others && breakpoint->is_files_first)
		log_info("the target starts processes, so all that run %s now have the breakpoint "
			 "and are slowed; --breakpoints target spares the others, but misses calls",
			 breakpoint->request.site->shown_path);
}

/* The single attachments stay, since no moment to hand their hits over would be exact. */
static struct error *share_with_others(Attacher *attacher, Breakpoint *breakpoint)
{
	breakpoint->is_shared = true;
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, attacher->processes);
	for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
		int pidfd = GPOINTER_TO_INT(value), any = 0;
		if (bpf_map_update_elem(breakpoint->request.singles_fd, &pidfd, &any, BPF_ANY) &&
		    errno != ENOENT)
			return error_errno(errno, "listing a process");
	}
	TRY(attach(attacher, breakpoint, PROBE_OTHER_PROCESSES));
	tell_of_sharing(breakpoint);
	return NULL;
}

/* False if all were shared already. */
static bool share_all(Attacher *attacher)
{
	bool any = false;
	for (unsigned i = 0; !attacher->has_children && i < attacher->breakpoints->len; i++) {
		Breakpoint *breakpoint = attacher->breakpoints->pdata[i];
		if (breakpoint->is_shared)
			continue;
		any = true;
		log_as_warning(error_wrap(share_with_others(attacher, breakpoint),
					  "new processes are not probed"));
	}
	attacher->has_children = true;
	return any;
}

static void close_ended(Attacher *attacher, unsigned first, unsigned count)
{
	GList *closing = NULL;
	for (unsigned i = 0; i < attacher->breakpoints->len; i++) {
		GHashTable *all = ((Breakpoint *)attacher->breakpoints->pdata[i])->links;
		for (unsigned j = first; j < first + count; j++) {
			void *pid = GINT_TO_POINTER(g_array_index(attacher->ended, pid_t, j)),
			     *links;
			if (g_hash_table_steal_extended(all, pid, NULL, &links))
				closing = g_list_prepend(closing, links);
		}
	}
	g_array_remove_range(attacher->ended, first, count);
	close_together(closing);
}

static void read_exits(Attacher *attacher)
{
	for (struct epoll_event end; epoll_wait(attacher->exits_fd, &end, 1, 0) > 0;) {
		pid_t pid = end.data.fd;
		g_hash_table_remove(attacher->processes, GINT_TO_POINTER(pid));
		g_array_append_val(attacher->ended, pid);
	}
}

static void add_process(Attacher *attacher, pid_t pid)
{
	read_exits(attacher);
	if (pid <= 0 || g_hash_table_contains(attacher->processes, GINT_TO_POINTER(pid)))
		return;
	for (unsigned i = attacher->ended->len; i-- > 0;)
		if (g_array_index(attacher->ended, pid_t, i) == pid)
			close_ended(attacher, i, 1);

	g_auto(Fd) pidfd = pidfd_for(pid);
	struct epoll_event end = { EPOLLIN, { .fd = pid } };
	if (pidfd < 0 || epoll_ctl(attacher->exits_fd, EPOLL_CTL_ADD, pidfd, &end) != 0) {
		if (errno != ESRCH && errno != EINVAL)
			log_as_warning(error_errno(errno, "process %d is not probed", pid));
		return;
	}
	g_hash_table_insert(attacher->processes, GINT_TO_POINTER(pid),
			    GINT_TO_POINTER(fd_steal(&pidfd)));
	for (unsigned i = 0; i < attacher->breakpoints->len; i++)
		log_as_warning(error_wrap(attach(attacher, attacher->breakpoints->pdata[i], pid),
					  "process %d is not probed", pid));
}

static bool has_run_long(pid_t pid)
{
	clockid_t clock;
	struct timespec used;
	return clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0 ||
	       used.tv_sec > 0 || used.tv_nsec > UNPROBED_NS;
}

static int take_child(void *context, void *data, size_t size)
{
	Attacher *attacher = context;
	pid_t pid = *(const pid_t *)data;
	if (attacher->mode == BREAKPOINTS_OF_TARGET)
		add_process(attacher, pid);
	else if (!share_all(attacher))
		return 0;
	if (has_run_long(pid) && attacher->late_children++ == 0)
		log_warning("process %d ran before it could be probed, so some of its calls may be "
			    "missing: --breakpoints shared probes new processes from their start",
			    pid);
	return 0;
}

static void *follow_processes(void *data)
{
	Attacher *attacher = data;
	/* A child runs unprobed until this thread has, so it goes ahead of the child if it may. */
	sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){ 1 });
	struct pollfd fds[] = { { attacher->stop_fd, POLLIN },
				{ ring_buffer__epoll_fd(attacher->children), POLLIN },
				{ attacher->exits_fd, POLLIN } };
	for (int timeout = -1;;) {
		bool quiet = poll(fds, G_N_ELEMENTS(fds), timeout) == 0;
		if (fds[0].revents)
			return NULL;
		g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&attacher->lock);
		ring_buffer__consume(attacher->children);
		if (attacher->has_children)
			bpf_link__destroy(g_steal_pointer(&attacher->fork_link));
		read_exits(attacher);
		if (attacher->ended->len > (quiet ? 0 : ENDED_KEPT_MAX))
			close_ended(attacher, 0, MIN(attacher->ended->len, CLOSED_AT_ONCE));
		timeout = attacher->ended->len == 0 ? -1 : quiet ? 0 : QUIET_MS;
	}
}

/* False with errno set. */
static bool watch_forks(Attacher *attacher, int marks_fd)
{
	struct bpf_object *object = bpf_object__open_mem(forks_object, sizeof(forks_object), NULL);
	attacher->forks = object;
	if (!object || bpf_map__reuse_fd(bpf_object__find_map_by_name(object, "marks"), marks_fd) ||
	    bpf_object__load(object))
		return false;
	attacher->children = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "children"),
					      take_child, attacher, NULL);
	attacher->fork_link = bpf_program__attach(bpf_object__next_program(object, NULL));
	attacher->exits_fd = epoll_create1(EPOLL_CLOEXEC);
	attacher->stop_fd = eventfd(0, EFD_CLOEXEC);
	return attacher->children && attacher->fork_link && attacher->exits_fd >= 0 &&
	       attacher->stop_fd >= 0;
}

static struct error *start_following(Attacher *attacher, const Target *target)
{
	if (!watch_forks(attacher, task_filter_marks_fd(target->filter)))
		return error_errno(errno, "watching for the target's new processes");
	g_autoptr(GArray) pids = g_array_copy(target->pids);
	target_add_descendants(target, pids);
	for (unsigned i = 0; i < pids->len; i++)
		add_process(attacher, g_array_index(pids, pid_t, i));

	g_autoptr(GError) failure = NULL;
	attacher->thread = g_thread_try_new("attacher", follow_processes, attacher, &failure);
	return failure ? error_new(ERROR_FAILED, "starting a thread: %s", failure->message) : NULL;
}

static struct error *read_pmu_type(uint32_t *type)
{
	g_autofree char *text = kernel_file_text(PMU_ROOT "/uprobe/type");
	if (!text)
		return error_new(ERROR_FAILED, "probes need a kernel with CONFIG_UPROBE_EVENTS");
	*type = g_ascii_strtoull(text, NULL, 10);
	return NULL;
}

/* The kernel checks the rights before it looks at the path. */
struct error *attacher_check_kernel(void)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .disabled = true };
	TRY(read_pmu_type(&attr.type));
	g_auto(Fd) fd = sys_perf_event_open(&attr, 0, -1, -1, 0);
	return fd < 0 && (errno == EACCES || errno == EPERM) ? refusal(EPERM, NULL) : NULL;
}

struct error *attacher_new(const Target *target, enum breakpoints mode, const char *program,
			   Attacher **attacher)
{
	if (mode == BREAKPOINTS_OF_TARGET && !target_kind_is_tasks(target->kind))
		return error_new(
			ERROR_USAGE,
			"--breakpoints target needs a command or -p: the kernel cannot keep breakpoints to a cgroup");
	g_autoptr(Attacher) made = g_new0(Attacher, 1);
	g_mutex_init(&made->lock);
	made->exits_fd = made->stop_fd = -1;
	made->breakpoints = g_ptr_array_new();
	made->processes = g_hash_table_new_full(NULL, NULL, NULL, close_pidfd);
	made->ended = g_array_new(false, false, sizeof(pid_t));
	TRY(read_pmu_type(&made->pmu_type));
	made->target = target;
	made->mode = target_kind_is_tasks(target->kind) ? mode : BREAKPOINTS_SHARED;
	/* To wait for a shell's first child would only lose some of its calls. */
	made->has_children =
		made->mode == BREAKPOINTS_AUTO && sharing_expects_children(target, program);
	if (made->mode != BREAKPOINTS_SHARED && !made->has_children)
		TRY(start_following(made, target));
	*attacher = g_steal_pointer(&made);
	return NULL;
}

void attacher_free(Attacher *attacher)
{
	if (!attacher)
		return;
	if (attacher->thread) {
		eventfd_write(attacher->stop_fd, 1);
		g_thread_join(attacher->thread);
	}
	if (attacher->late_children > 1)
		log_warning("%" PRIu64 " processes in all ran before they could be probed",
			    attacher->late_children);
	bpf_link__destroy(attacher->fork_link);
	ring_buffer__free(attacher->children);
	bpf_object__close(attacher->forks);
	g_hash_table_unref(attacher->processes);
	fd_close(attacher->exits_fd);
	fd_close(attacher->stop_fd);
	g_ptr_array_unref(attacher->breakpoints);
	g_array_unref(attacher->ended);
	g_mutex_clear(&attacher->lock);
	g_free(attacher);
}

/* Reads /proc once for all sites of a file, which come one after the other. */
static void find_others(const Attacher *attacher, Breakpoint *breakpoint)
{
	const char *path = breakpoint->request.site->path;
	const GPtrArray *all = attacher->breakpoints;
	const Breakpoint *last = all->len ? all->pdata[all->len - 1] : NULL;
	breakpoint->is_files_first = !last || last->request.site->path != path;
	breakpoint->slows_others = breakpoint->is_files_first
					   ? sharing_slows_others(attacher->target, path)
					   : last->slows_others;
}

static bool starts_shared(const Attacher *attacher, const Breakpoint *breakpoint)
{
	if (attacher->mode != BREAKPOINTS_AUTO)
		return attacher->mode == BREAKPOINTS_SHARED;
	return attacher->has_children || !breakpoint->slows_others;
}

static struct error *attach_all(Attacher *attacher, Breakpoint *breakpoint)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&attacher->lock);
	g_ptr_array_add(attacher->breakpoints, breakpoint);
	breakpoint->is_shared = starts_shared(attacher, breakpoint);
	if (breakpoint->is_shared) {
		TRY(attach(attacher, breakpoint, PROBE_EVERY_PROCESS));
		tell_of_sharing(breakpoint);
		return NULL;
	}
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, attacher->processes);
	for (void *pid; g_hash_table_iter_next(&iterator, &pid, NULL);)
		TRY(attach(attacher, breakpoint, GPOINTER_TO_INT(pid)));
	return NULL;
}

struct error *attacher_add(Attacher *attacher, const struct breakpoint_request *request,
			   Breakpoint **breakpoint)
{
	Breakpoint *made = g_new(Breakpoint, 1);
	*made = (Breakpoint){ *request, g_hash_table_new(NULL, NULL) };
	if (attacher->mode == BREAKPOINTS_AUTO)
		find_others(attacher, made);
	struct error *err = attach_all(attacher, made);
	if (err)
		attacher_remove(attacher, made);
	else
		*breakpoint = made;
	return err;
}

void attacher_remove(Attacher *attacher, Breakpoint *breakpoint)
{
	g_mutex_lock(&attacher->lock);
	g_ptr_array_remove(attacher->breakpoints, breakpoint);
	g_mutex_unlock(&attacher->lock);
	close_together(g_hash_table_get_values(breakpoint->links));
	g_hash_table_unref(breakpoint->links);
	g_free(breakpoint);
}
