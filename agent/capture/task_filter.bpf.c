/*
 * Marks the descendants of the target's processes, and lets a CPU's counter take samples of marked
 * tasks alone. Nothing about any other task leaves the kernel.
 */
#include "agent/bpf/marks.bpf.h"
#include "agent/bpf/pids.bpf.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} detached SEC(".maps");

static __always_inline void copy_mark(struct task_struct *task, const struct task_mark *mark)
{
	struct task_mark copy = *mark;
	bpf_task_storage_get(&marks, task, &copy, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline int has_counters(struct task_struct *task)
{
	struct task_struct___two_contexts *older = (void *)task;
	if (bpf_core_field_exists(older->perf_event_ctxp))
		return BPF_CORE_READ(older, perf_event_ctxp[1]) != 0;
	return BPF_CORE_READ(task, perf_event_ctxp) != 0;
}

static __always_inline void report_if_detached(struct task_struct *task, struct task_mark *mark,
					       enum detached_moment moment)
{
	if (has_counters(task))
		return;
	struct detached_task *event = bpf_ringbuf_reserve(&detached, sizeof(*event), 0);
	if (!event)
		return;
	event->time = bpf_ktime_get_ns();
	event->pid = pid_in_namespace(task, mark->pid_namespace);
	event->parent_pid = pid_in_namespace(task->real_parent, mark->pid_namespace);
	event->moment = moment;
	bpf_core_read_str(event->comm, sizeof(event->comm), &task->comm);
	bpf_ringbuf_submit(event, 0);
}

SEC("tp_btf/sched_process_fork")
int perfleet_fork(__u64 *arguments)
{
	struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
	struct task_mark *mark = find_mark(parent);
	if (!mark)
		return 0;
	copy_mark(child, mark);
	if (child->group_leader == child)
		report_if_detached(child, mark, DETACHED_AT_FORK);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int perfleet_exec(__u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct task_mark *mark = find_mark(task);
	if (!mark)
		return 0;
	mark->awaits_exec = 0;
	report_if_detached(task, mark, DETACHED_AT_EXEC);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int perfleet_exit(__u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	struct task_mark *mark = task->group_leader == task ? find_mark(task) : 0;
	if (mark)
		report_if_detached(task, mark, DETACHED_AT_EXIT);
	return 0;
}

/* A thread needs its own mark, because an exec in it ends the group leader. */
SEC("iter/task")
int perfleet_thread(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;
	struct task_mark *mark = task ? find_mark(task) : 0;
	if (mark)
		copy_mark(task, mark);
	return 0;
}

/* The kernel writes the sample unless this gives 0. */
SEC("perf_event")
int perfleet_sample(void *context)
{
	return is_in_target(bpf_get_current_task_btf());
}
