/* Finds a task's number in the agent's pid namespace. */
#pragma once

#include "agent/bpf/kernel.bpf.h"

enum {
	PID_NAMESPACE_LEVELS = 33, /* the kernel's limit */
};

/* 0 if the task cannot be seen from the namespace with that inode. */
static __always_inline __u32 tid_in_namespace(struct task_struct *task, __u32 namespace)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	unsigned level = BPF_CORE_READ(pid, level);
	char *numbers = (char *)pid + bpf_core_field_offset(pid->numbers);
	for (unsigned i = 0; i < PID_NAMESPACE_LEVELS && i <= level; i++) {
		struct upid *number = (void *)(numbers + i * bpf_core_type_size(struct upid));
		if (BPF_CORE_READ(number, ns, ns.inum) == namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline __u32 pid_in_namespace(struct task_struct *task, __u32 namespace)
{
	return tid_in_namespace(BPF_CORE_READ(task, group_leader), namespace);
}
