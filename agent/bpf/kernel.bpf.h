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

struct kernfs_node {
	__u64 id;
};

struct cgroup {
	struct kernfs_node *kn;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct rq {
	int cpu;
	__u64 clock;
};

struct cfs_rq {
	struct rq *rq;
	__u64 throttled_clock_self, throttled_clock_self_time;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

struct thread_info {
	__u32 cpu;
	__u64 preempt_count; /* on arm64 */
};

struct task_struct {
	struct thread_info thread_info;
	unsigned __state, flags; /* NOLINT(bugprone-reserved-identifier): the kernel's name */
	int on_cpu;
	struct sched_entity se;
	struct task_group *sched_task_group;
	bool throttled;
	unsigned long nvcsw, nivcsw;
	struct css_set *cgroups;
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

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

/* Before Linux 6.2, the second of two contexts holds software events. */
struct task_struct___two_contexts {
	void *perf_event_ctxp[2];
};
#pragma clang attribute pop

enum cgroup_subsys_id {
	perf_event_cgrp_id,
};
