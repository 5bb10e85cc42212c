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

/* What is known of a CPU. */
struct waking_cpu {
	__u64 preempt_count; /* its address on x86-64, once that is known */
	/* The last task that sent a packet to this host itself, as over loopback or veth. */
	__u64 sent;
	int sender;
};

PER_CPU(waking_cpus, struct waking_cpu);

#ifdef TARGET_AARCH64
static __always_inline bool read_preempt_count(struct waking_cpu *cpu, struct task_struct *task,
					       const struct wait_settings *settings, __u32 *count)
{
	*count = task->thread_info.preempt_count;
	return true;
}
#else
/* Only a kernel that lists all its symbols gives a per-CPU variable's address by its name. */
static __always_inline bool read_preempt_count(struct waking_cpu *cpu, struct task_struct *task,
					       const struct wait_settings *settings, __u32 *count)
{
	if (!cpu->preempt_count && settings->preempt_count_at &&
	    bpf_core_field_exists(task->se.cfs_rq)) {
		struct rq *queue = BPF_CORE_READ(task, se.cfs_rq, rq);
		if (queue && BPF_CORE_READ(queue, cpu) == (int)bpf_get_smp_processor_id())
			cpu->preempt_count = (__u64)queue + settings->preempt_count_at;
	}
	return bpf_probe_read_kernel(count, sizeof(*count), (void *)cpu->preempt_count) == 0;
}
#endif

static __always_inline enum context find_context(struct waking_cpu *cpu, struct task_struct *task,
						 const struct wait_settings *settings)
{
	__u32 count;
	if (!task->pid)
		return CONTEXT_INTERRUPT;
	if (!read_preempt_count(cpu, task, settings, &count))
		return CONTEXT_UNKNOWN;
	if (count & settings->interrupt_mask)
		return CONTEXT_INTERRUPT;
	return count & IN_SOFTIRQ ? CONTEXT_SOFTIRQ : CONTEXT_TASK;
}

static __always_inline void note_sender(const struct wait_settings *settings)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct waking_cpu *cpu = only_value(&waking_cpus);
	if (cpu && find_context(cpu, task, settings) == CONTEXT_TASK) {
		cpu->sent = bpf_ktime_get_ns();
		cpu->sender = task->pid;
	}
}

static __always_inline void name_waker(struct waker *waker, const struct wait_settings *settings,
				       __u64 now)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct waking_cpu *cpu = only_value(&waking_cpus);
	if (!cpu)
		return;
	enum context context = find_context(cpu, task, settings);
	/* A task delivers its own local packets, in a softirq. */
	if (context == CONTEXT_SOFTIRQ && cpu->sender == task->pid && now - cpu->sent < DELIVERY_NS)
		context = CONTEXT_TASK;
	if (context == CONTEXT_TASK) {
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
