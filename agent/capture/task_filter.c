#include "agent/capture/task_filter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <malloc.h>
#include <sys/stat.h>

#include "agent/host/pidfd.h"
#include "shared/files.h"

static const unsigned char programs[] __attribute__((aligned(8))) = {
#include "agent/bpf/task_filter.bpf.inc"
};

static const char *const hooks[] = { "perfleet_fork", "perfleet_exec", "perfleet_exit" };

struct task_filter {
	struct bpf_object *object;
	struct bpf_link *links[G_N_ELEMENTS(hooks)];
	struct ring_buffer *ring;
	GArray *detached;
	int marks_fd;
	uint32_t pid_namespace;
};

static struct bpf_program *program_named(const TaskFilter *filter, const char *name)
{
	return bpf_object__find_program_by_name(filter->object, name);
}

static int keep_detached(void *detached, void *task, size_t size)
{
	g_array_append_vals(detached, task, 1);
	return 0;
}

/* False with errno set. */
static bool start(TaskFilter *filter)
{
	filter->object = bpf_object__open_mem(programs, sizeof(programs), NULL);
	if (!filter->object || bpf_object__load(filter->object) != 0)
		return false;
	filter->marks_fd = bpf_object__find_map_fd_by_name(filter->object, "marks");
	filter->ring = ring_buffer__new(bpf_object__find_map_fd_by_name(filter->object, "detached"),
					keep_detached, filter->detached, NULL);
	bool started = filter->ring;
	for (size_t i = 0; started && i < G_N_ELEMENTS(hooks); i++) {
		filter->links[i] = bpf_program__attach(program_named(filter, hooks[i]));
		started = filter->links[i];
	}
	return started;
}

struct error *task_filter_load(TaskFilter **filter)
{
	struct stat namespace;
	if (stat("/proc/self/ns/pid", &namespace) != 0)
		return error_errno(errno, "reading /proc/self/ns/pid");

	g_autoptr(TaskFilter) made = g_new0(TaskFilter, 1);
	made->detached = g_array_new(false, false, sizeof(struct detached_task));
	made->pid_namespace = namespace.st_ino;
	libbpf_set_print(NULL);
	if (!start(made))
		return error_errno(errno, "loading the BPF programs");
	malloc_trim(0); /* libbpf has read all of the kernel's types */
	*filter = g_steal_pointer(&made);
	return NULL;
}

void task_filter_free(TaskFilter *filter)
{
	if (!filter)
		return;
	ring_buffer__free(filter->ring);
	for (size_t i = 0; i < G_N_ELEMENTS(hooks); i++)
		bpf_link__destroy(filter->links[i]);
	bpf_object__close(filter->object);
	g_array_unref(filter->detached);
	g_free(filter);
}

struct error *task_filter_add(TaskFilter *filter, int pidfd, bool from_exec)
{
	struct task_mark mark = { filter->pid_namespace, from_exec };
	int status = bpf_map_update_elem(filter->marks_fd, &pidfd, &mark, BPF_NOEXIST);
	if (status == 0 || status == -EEXIST || status == -ENOENT) /* the last: it has ended */
		return NULL;
	return error_errno(-status, "marking a process for the BPF filter");
}

struct error *task_filter_mark_threads(TaskFilter *filter)
{
	struct bpf_link *link = bpf_program__attach(program_named(filter, "perfleet_thread"));
	g_auto(Fd) walk = link ? bpf_iter_create(bpf_link__fd(link)) : -1;
	/* The program writes nothing. The kernel pauses a long walk with EAGAIN. */
	char byte;
	ssize_t size = -1;
	while (walk >= 0 && (size = read(walk, &byte, 1)) < 0 && errno == EAGAIN)
		continue;
	struct error *err =
		size < 0 ? error_errno(errno, "marking threads for the BPF filter") : NULL;
	bpf_link__destroy(link);
	return err;
}

bool task_filter_has(const TaskFilter *filter, pid_t pid)
{
	struct task_mark mark;
	g_auto(Fd) pidfd = pidfd_for(pid);
	return pidfd >= 0 && bpf_map_lookup_elem(filter->marks_fd, &pidfd, &mark) == 0;
}

int task_filter_program_fd(const TaskFilter *filter)
{
	return bpf_program__fd(program_named(filter, "perfleet_sample"));
}

int task_filter_marks_fd(const TaskFilter *filter)
{
	return filter->marks_fd;
}

int task_filter_detached_fd(const TaskFilter *filter)
{
	return ring_buffer__epoll_fd(filter->ring);
}

const GArray *task_filter_take_detached(TaskFilter *filter)
{
	g_array_set_size(filter->detached, 0);
	ring_buffer__consume(filter->ring);
	return filter->detached;
}
