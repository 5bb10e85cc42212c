/* The marks that tell the tasks of a command or of -p from all others. */
#pragma once

#include "agent/bpf/kernel.bpf.h"
#include "agent/bpf/task_filter_abi.h"

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_mark);
} marks SEC(".maps");

/* A thread without a mark, such as io_uring's, which no fork makes, has its group leader's. */
static __always_inline struct task_mark *find_mark(struct task_struct *task)
{
	struct task_mark *own = bpf_task_storage_get(&marks, task, 0, 0);
	return own ?: bpf_task_storage_get(&marks, task->group_leader, 0, 0);
}

static __always_inline bool is_in_target(struct task_struct *task)
{
	/* In its last microseconds a task has no pid, and its first thread may be gone. */
	if (task->exit_state)
		return false;
	struct task_mark *mark = find_mark(task);
	return mark && !mark->awaits_exec;
}
