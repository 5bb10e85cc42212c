/* The fields of the kernel's structs that are used. libbpf finds their places at load time. */
#pragma once

#include "agent/bpf/base.bpf.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
	unsigned inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned level;
	struct upid numbers[1];
};

struct xol_area {
	unsigned long vaddr;
};

struct uprobes_state {
	struct xol_area *xol_area;
};

struct mm_struct {
	unsigned long end_code, start_stack;
	struct uprobes_state uprobes_state;
};

struct return_instance {
	unsigned long stack, orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	unsigned long vaddr, xol_vaddr;
	void *active_uprobe;
	struct return_instance *return_instances;
	unsigned depth;
};

struct thread_struct {
#ifdef TARGET_AARCH64
	struct {
		unsigned long tp_value;
	} uw;
#else
	unsigned long fsbase;
#endif
};

struct task_struct {
	unsigned flags;
	int exit_state, pid, tgid;
	struct task_struct *group_leader, *real_parent;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct uprobe_task *utask;
	__u64 self_exec_id;
	char comm[16];
	void *perf_event_ctxp;
	struct thread_struct thread;
};

struct hrtimer {
	__s64 _softexpires;
};

struct hw_perf_event {
	struct hrtimer hrtimer;
	__u64 sample_period;
};

struct perf_event {
	struct hw_perf_event hw;
	__u64 id;
};

struct bpf_perf_event_data_kern {
	struct perf_event *event;
};

struct bpf_iter__task {
	struct task_struct *task;
};

/* Before Linux 6.2, the second of two contexts holds software events. */
struct task_struct___two_contexts {
	void *perf_event_ctxp[2];
};
#pragma clang attribute pop
