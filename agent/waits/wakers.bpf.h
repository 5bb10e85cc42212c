/* Tells who wakes a thread: the task that is running, or an interrupt that has hit it. */
#pragma once

#include "agent/waits/threads.bpf.h"

enum {
	IN_SOFTIRQ = 0x100,   /* in preempt_count */
	DELIVERY_NS = 100000, /* from sending a local packet to waking its reader, at most */
};

enum context {
	CONTEXT_UNKNOWN,
	CONTEXT_TASK,
	CONTEXT_SOFTIRQ,
	CONTEXT_INTERRUPT,
};

/* The last task that sent a packet to this host itself, as over loopback or veth. */
struct sender {
	__u64 time;
	int pid;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct sender);
} senders SEC(".maps");

static __always_inline enum context find_context(struct task_struct *task,
						 const struct wait_settings *settings)
{
#ifdef TARGET_AARCH64
	__u32 count = task->thread_info.preempt_count;
#else
	/* Only a kernel with all symbols gives a per-CPU variable's address by its name. */
	__u32 count;
	if (!bpf_core_field_exists(task->se.cfs_rq) || !settings->preempt_count_at)
		return CONTEXT_UNKNOWN;
	struct cfs_rq *fair = task->se.cfs_rq;
	char *queue = (char *)BPF_CORE_READ(fair, rq);
	if (bpf_probe_read_kernel(&count, sizeof(count), queue + settings->preempt_count_at))
		return CONTEXT_UNKNOWN;
#endif
	if (count & settings->interrupt_mask)
		return CONTEXT_INTERRUPT;
	return count & IN_SOFTIRQ ? CONTEXT_SOFTIRQ : CONTEXT_TASK;
}

static __always_inline void note_sender(const struct wait_settings *settings)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct sender *sender = only_value(&senders);
	if (sender && find_context(task, settings) == CONTEXT_TASK)
		*sender = (struct sender){ bpf_ktime_get_ns(), task->pid };
}

/* A task delivers its own local packets, in a softirq. */
static __always_inline bool is_sending(struct task_struct *task, __u64 now)
{
	const struct sender *sender = only_value(&senders);
	return sender && sender->pid == task->pid && now - sender->time < DELIVERY_NS;
}

static __always_inline void name_waker(struct waker *waker, const struct wait_settings *settings,
				       __u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	enum context context = task->pid ? find_context(task, settings) : CONTEXT_INTERRUPT;
	if (context == CONTEXT_TASK || (context == CONTEXT_SOFTIRQ && is_sending(task, now))) {
		struct task_ids ids = ids_of(task, settings);
		waker->pid = ids.pid;
		waker->tid = ids.tid;
		__builtin_memcpy(waker->name, task->comm, sizeof(waker->name));
	} else if (context == CONTEXT_UNKNOWN) {
		*waker = (struct waker){ 0 };
	} else {
		*waker = (struct waker){ .name = "[interrupt]" };
	}
}
