/* Finds the part of a wait in which the thread's cgroup had used up its quota. */
#pragma once

#include "agent/waits/threads.bpf.h"

enum {
	THROTTLES_KEPT = 8,
};

struct throttle_key {
	__u64 group, cpu;
};

/* Of a cgroup on one CPU, where the kernel throttles whole run queues. */
struct throttles {
	__u64 since;
	__u32 depth; /* of the cgroup and its ancestors, how many are throttled */
	__u32 count;
	struct throttle {
		__u64 from, until;
	} last[THROTTLES_KEPT];
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1); /* the agent sizes it */
	__type(key, struct throttle_key);
	__type(value, struct throttles);
} throttles SEC(".maps");

/* The kernel holds the lock of that run queue. */
static __always_inline void note_throttle(__u64 group, struct rq *queue, bool begins)
{
	struct wait_settings *settings = running_settings();
	struct throttle_key key = { group, BPF_CORE_READ(queue, cpu) };
	struct throttles none = { 0 };
	bpf_map_update_elem(&throttles, &key, &none, BPF_NOEXIST);
	struct throttles *known = bpf_map_lookup_elem(&throttles, &key);
	if (!settings || !known)
		return;
	__u64 now = bpf_ktime_get_ns();
	if (begins) {
		if (known->depth++ == 0)
			known->since = now;
	} else if (known->depth > 1) {
		known->depth--;
	} else {
		known->last[known->count++ % THROTTLES_KEPT] =
			(struct throttle){ known->since, now };
		known->depth = 0;
		known->since = settings->unthrottled = now;
	}
}

static __always_inline __u64 later_of(__u64 a, __u64 b)
{
	return a > b ? a : b;
}

/* Several throttles in one wait are put together, and end with the last of them. */
static __always_inline void find_overlap(const struct throttles *known, struct wait_times *times)
{
	__u64 total = 0, end = 0;
	for (int i = 0; known && i <= THROTTLES_KEPT; i++) {
		struct throttle one = { known->since, known->depth ? times->back : 0 };
		if (i < THROTTLES_KEPT)
			one = known->last[i];
		one.from = later_of(one.from, times->woken);
		if (one.until > one.from && one.until <= times->back) {
			total += one.until - one.from;
			end = later_of(end, one.until);
		}
	}
	if (total) {
		times->throttled = end - total;
		times->unthrottled = end;
	}
}

/* A function of its own, so that the verifier follows its loop once. */
__noinline int find_throttle(struct wait_times *times, __u64 group, __u32 cpu)
{
	struct throttle_key key = { group, cpu };
	if (times)
		find_overlap(bpf_map_lookup_elem(&throttles, &key), times);
	return 0;
}

/* Whether the thread itself is throttled. */
static __always_inline bool note_held(struct thread *thread, struct task_struct *task)
{
	if (!bpf_core_field_exists(task->throttled) || !task->throttled)
		return false;
	struct cfs_rq *queue = BPF_CORE_READ(task, se.cfs_rq);
	__u64 since = BPF_CORE_READ(queue, throttled_clock_self);
	thread->held_queue = (__u64)queue;
	thread->held_ns = BPF_CORE_READ(queue, throttled_clock_self_time) +
			  (since ? BPF_CORE_READ(queue, rq, clock) - since : 0);
	return true;
}

/* The kernel adds a throttle to its queue's total when it ends. */
static __always_inline void find_release(struct wait_times *times, struct task_struct *task,
					 const struct thread *thread)
{
	struct cfs_rq *queue = (void *)thread->held_queue;
	__u64 length = BPF_CORE_READ(queue, throttled_clock_self_time) - thread->held_ns;
	times->throttled = times->woken;
	if (!task->throttled && length < times->back - times->woken)
		times->unthrottled = times->woken + length;
}

/*
 * Before Linux 6.18 a throttle takes all of a cgroup's threads off one run queue. Since then each
 * runs on until it would return to user space, and is throttled there.
 */
static __always_inline void add_throttle(struct wait_times *times, struct task_struct *task,
					 const struct thread *thread)
{
	if (bpf_core_field_exists(task->throttled)) {
		if (thread->flags & WAIT_HELD)
			find_release(times, task, thread);
		return;
	}
	if (!bpf_core_field_exists(task->sched_task_group))
		return;
	__u64 group = (__u64)BPF_CORE_READ(task, sched_task_group);
	/* Another CPU may have taken the thread since its own left the throttle. */
	if (!(thread->flags & WAIT_SLEPT))
		find_throttle(times, group, thread->cpu);
	if (times->throttled == times->unthrottled)
		find_throttle(times, group, task->thread_info.cpu);
}
