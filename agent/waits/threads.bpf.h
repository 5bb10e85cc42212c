/* Keeps the state of each thread of the target, and tells which threads those are. */
#pragma once

#include "agent/bpf/marks.bpf.h"
#include "agent/bpf/pids.bpf.h"
#include "agent/bpf/wait_abi.h"

enum {
	CGROUP_LEVELS = 32,
	PF_EXITING = 0x4,
};

/* Only a waker writes woken and waker, so it cannot race with the thread's own CPU. */
struct thread {
	__u64 left; /* 0 while it is on a CPU */
	__u64 woken, back;
	__u32 flags; /* enum wait_flag */
	__u32 cpu, pid, tid;
	struct waker waker;
	__u64 cgroups; /* the address of its css_set, when cgroup was read */
	__u64 busy_until;
	__u64 seen_left; /* that of the last wait that a snapshot has had, which must be single */
	__u64 born, cgroup;
	/* With WAIT_HELD: its cfs_rq, and how long that had been throttled when the thread left. */
	__u64 held_queue, held_ns;
	__u64 unsent; /* how many waits its sums have gained since they were sent */
	struct wait_sums sums;
	__u64 weights[SUM_SLOTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread);
} threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct wait_settings);
} wait_settings SEC(".maps");

#define PER_CPU(name, value_type)                                                                  \
	struct {                                                                                   \
		__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);                                           \
		__uint(max_entries, 1);                                                            \
		__type(key, __u32);                                                                \
		__type(value, value_type);                                                         \
	} name SEC(".maps")

static __always_inline void *only_value(void *map)
{
	__u32 first = 0;
	return bpf_map_lookup_elem(map, &first);
}

static __always_inline struct wait_settings *running_settings(void)
{
	struct wait_settings *settings = only_value(&wait_settings);
	return settings && settings->running ? settings : 0;
}

static __always_inline void count_loss(struct wait_settings *settings)
{
	__sync_fetch_and_add(&settings->lost, 1);
}

static __always_inline struct thread *find_thread(struct task_struct *task)
{
	return bpf_task_storage_get(&threads, task, 0, 0);
}

/* In the hierarchy that perf events go by, of either version. */
static __always_inline struct cgroup_subsys_state *perf_cgroup(struct task_struct *task)
{
	struct cgroup_subsys_state *state = 0;
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	if (bpf_core_enum_value_exists(enum cgroup_subsys_id, perf_event_cgrp_id))
		bpf_probe_read_kernel(&state, sizeof(void *),
				      (char *)set + bpf_core_field_offset(set->subsys) +
					      sizeof(void *) *
						      bpf_core_enum_value(enum cgroup_subsys_id,
									  perf_event_cgrp_id));
	return state;
}

static __always_inline bool is_in_cgroup(struct task_struct *task, __u64 id)
{
	struct cgroup_subsys_state *state = perf_cgroup(task);
	for (int i = 0; i < CGROUP_LEVELS && state; i++) {
		if (BPF_CORE_READ(state, cgroup, kn, id) == id)
			return true;
		state = BPF_CORE_READ(state, parent);
	}
	return false;
}

static __always_inline bool is_wanted(struct task_struct *task,
				      const struct wait_settings *settings)
{
	if (!task->pid || task->flags & PF_EXITING)
		return false;
	if (settings->target == WAITS_OF_MARKED)
		return is_in_target(task);
	return settings->target == WAITS_OF_ALL || is_in_cgroup(task, settings->cgroup);
}

struct task_ids {
	__u32 pid, tid;
};

static __always_inline struct task_ids ids_of(struct task_struct *task,
					      const struct wait_settings *settings)
{
	__u32 namespace = settings->pid_namespace;
	if (!namespace)
		return (struct task_ids){ task->tgid, task->pid };
	return (struct task_ids){ pid_in_namespace(task, namespace),
				  tid_in_namespace(task, namespace) };
}

static __always_inline void read_cgroup(struct thread *thread, struct task_struct *task)
{
	struct cgroup_subsys_state *state = perf_cgroup(task);
	thread->cgroups = (__u64)task->cgroups;
	thread->cgroup = BPF_CORE_READ(state, cgroup, kn, id);
}

/* NULL unless the task belongs to the target, and the agent can see it. */
static __always_inline struct thread *add_thread(struct task_struct *task,
						 struct wait_settings *settings)
{
	if (!is_wanted(task, settings))
		return 0;
	struct task_ids ids = ids_of(task, settings);
	if (!ids.tid)
		return 0;
	struct thread *thread =
		bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!thread) {
		count_loss(settings);
		return 0;
	}
	thread->pid = ids.pid;
	thread->tid = ids.tid;
	thread->born = bpf_ktime_get_ns();
	read_cgroup(thread, task);
	return thread;
}

static __always_inline void describe_thread(struct wait_record *record, const struct thread *thread,
					    enum wait_record_kind kind)
{
	*record = (struct wait_record){ .kind = kind,
					.flags = thread->flags,
					.cpu = thread->cpu,
					.pid = thread->pid,
					.tid = thread->tid,
					.born = thread->born,
					.cgroup = thread->cgroup,
					.times.left = thread->left };
}
